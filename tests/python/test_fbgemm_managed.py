"""FBGEMM's MANAGED and MANAGED_CACHING. Only a GPU takes them, so the CPU's come by a move."""

import pytest
import torch

from fbgemm_support import random_weights
from fbgemm_training_support import (
    FEATURES,
    RULES,
    SETTINGS,
    SHAPES,
    VARIED,
    draw_call,
    make_split,
    rows_and_state,
    step,
)
from rowpool.compat import fbgemm
from rowpool.compat.fbgemm import ComputeDevice, EmbeddingLocation, OptimType, SparseType
from support import assert_same, snapshot

LOCATIONS = [EmbeddingLocation[name] for name in ("MANAGED", "DEVICE", "MANAGED_CACHING")]


def make_managed(device, optimizer="ADAM", **options):
    specs = [
        (*one, where, ComputeDevice.CUDA) for one, where in zip(SHAPES, LOCATIONS, strict=True)
    ]
    module = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        specs,
        FEATURES,
        optimizer=OptimType[optimizer],
        device="meta" if device == "cpu" else device,
        **SETTINGS,
        **options,
    )
    return module.to_empty(device=device)


def make_pair(device, optimizer="ADAM"):
    module, expected = make_managed(device, optimizer), make_split(device, optimizer=optimizer)
    module.load_state_dict(expected.state_dict())
    return module, expected


def step_both(pair, **options):
    for _ in range(4):
        call = draw_call(pair[0].current_device, **options)
        pair[0].prefetch(call.indices, call.offsets, None, call.sizes)
        assert_same(*(step(module, call) for module in pair))


@pytest.mark.parametrize("optimizer", RULES)
@pytest.mark.parametrize("sizes", [None, VARIED])
def test_training_gives_the_devices_bits(device, optimizer, sizes):
    step_both(pair := make_pair(device, optimizer), sizes=sizes)
    assert_same(*map(rows_and_state, pair))


def test_only_the_rows_views_need_a_flush(device):
    module, expected = pair = make_pair(device)
    rows, states = module.split_embedding_weights(), module.split_optimizer_states()
    step_both(pair)
    assert_same(states, expected.split_optimizer_states())
    module.flush()
    assert_same(rows, expected.split_embedding_weights())
    step_both(pair)
    for view in (*rows, *expected.split_embedding_weights()):
        view.fill_(0.5)
    module.reset_cache_states()
    step_both(pair)


def test_the_state_says_where_each_table_lies(device):
    module, expected = pair = make_pair(device, "PARTIAL_ROWWISE_ADAM")
    step_both(pair)
    state, usual = snapshot(module), 3 if device == "cpu" else 0
    assert state["weights_placements"].tolist() == [1, usual, usual, 2]
    assert state["momentum1_placements"].tolist() == [1, usual, usual, 1]
    assert state["momentum2_placements"].tolist() == [usual] * 4
    assert module.weights_physical_offsets == [0, 0, 320]
    assert module.weights_uvm.device == module.current_device
    assert_same(state["weights_uvm"][320:], expected.split_embedding_weights()[2].flatten())
    step_both(pair)
    for one in pair:
        one.load_state_dict(state)
    step_both(pair)


@pytest.mark.parametrize(
    ("options", "host"),
    [
        ({}, {0: 0, 2: 40}),
        ({"cache_load_factor": 7.0}, {0: 0, 2: 200}),
        ({"cache_sets": 2}, {0: 0, 2: 64}),
        ({"enforce_hbm": True}, {}),
    ],
)
def test_the_size_of_the_cache(options, host):
    assert make_managed("meta", **options).tables._layout.host == host


def test_a_cache_of_nothing_is_refused():
    with pytest.raises(ValueError, match="cache_load_factor is 0"):
        make_managed("meta", cache_load_factor=0)


def test_inference_gives_the_devices_bits(device):
    def build(locations, weights):
        specs = [
            ("t", *one, SparseType.INT4, where)
            for one, where in zip(SHAPES, locations, strict=True)
        ]
        module = fbgemm.IntNBitTableBatchedEmbeddingBagsCodegen(
            specs, FEATURES, device="meta"
        ).to_empty(device=device)
        module.assign_embedding_weights(weights)
        return module

    def draw_weights():
        return [random_weights("INT4", *shape) for shape in SHAPES]

    weights, call = draw_weights(), draw_call(device)[:2]
    module, expected = build(LOCATIONS, weights), build([EmbeddingLocation.DEVICE] * 3, weights)
    assert module.tables.host_tables == (0, 2)
    assert len(module.weights_uvm) + len(module.tables.storage) == len(expected.tables.storage)
    module.prefetch(*call)
    assert_same(module(*call), expected(*call))
    weights = draw_weights()
    for one in (module, expected):
        one.assign_embedding_weights(weights)
    assert_same(module(*call), expected(*call))
    with pytest.raises(NotImplementedError, match="cannot be scripted"):
        torch.jit.script(module)
