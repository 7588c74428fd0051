"""Saving and loading FBGEMM's training modules. None of this needs FBGEMM."""

import io

import pytest
import torch

from fbgemm_training_support import (
    FEATURES,
    RULES,
    SHAPES,
    draw_call,
    make_dense,
    make_split,
    rows_and_state,
    step,
)
from support import assert_same, snapshot


def trained(device, **options):
    module = make_split(device, **options)
    for _ in range(3):
        step(module, draw_call(device))
    return module


def test_a_schedule_goes_on_from_the_loaded_rate(device):
    module = make_split(device)
    schedule = torch.optim.lr_scheduler.ExponentialLR(module.tables.as_optimizer(), 0.5)
    module.load_state_dict(make_split(device, learning_rate=4).state_dict())
    schedule.step()
    assert module.get_learning_rate() == 2


def as_on_a_gpu(module):
    """What FBGEMM saves if table 0 is MANAGED_CACHING, table 1 DEVICE and table 2 MANAGED."""
    state = {key: one for key, one in snapshot(module).items() if not key.startswith("rowpool_")}
    views = [module.split_embedding_weights(), *zip(*module.split_optimizer_states(), strict=True)]
    for stem, tables in zip(["weights", "momentum1", "momentum2"], views, strict=True):
        flat = [one.cpu().flatten() for one in tables]
        if tables[0].dim() == 1:  # Row-wise state stays in the GPU's memory.
            dev, uvm, places, starts = torch.cat(flat), flat[0][:0], [0, 0, 0], [0, 40, 45]
        else:
            dev, uvm, starts = flat[1].clone(), torch.cat(flat[::2]), [0, 0, 320]
            places = [2 if stem == "weights" else 1, 0, 1]
        state |= {f"{stem}_dev": dev, f"{stem}_uvm": uvm, f"{stem}_host": dev[:0]}
        state[f"{stem}_offsets"] = torch.tensor(starts)[FEATURES]
        state[f"{stem}_placements"] = torch.tensor(places, dtype=torch.int32)[FEATURES]
    state["cache_hash_size_cumsum"] = torch.tensor([0, -1, -1, -1, 40])
    state["lxu_cache_state"] = torch.full((2, 32), -1)
    state["lxu_cache_weights"] = torch.randn(64, 8)
    state["lxu_state"] = torch.zeros(2, 32, dtype=torch.int64)
    return state


@pytest.mark.parametrize("optimizer", RULES)
def test_a_resumed_run_continues_bit_for_bit(device, optimizer):
    options = {"optimizer": optimizer, "weights_precision": "FP16"}
    first = trained(device, **options)
    first.set_learning_rate(0.03)
    file = io.BytesIO()
    torch.save(torch.nn.Sequential(first).state_dict(), file)
    file.seek(0)
    second = make_split(device, **options)
    torch.nn.Sequential(second).load_state_dict(torch.load(file, map_location="cpu"))
    for _ in range(3):
        call = draw_call(device)
        assert_same(step(second, call), step(first, call))
    assert_same(snapshot(second), snapshot(first))


@pytest.mark.parametrize("optimizer", ["ADAM", "PARTIAL_ROWWISE_LAMB"])
def test_a_state_from_fbgemms_gpu_buffers_and_cache_is_loaded(device, optimizer):
    source, module = trained(device, optimizer=optimizer), make_split(device, optimizer=optimizer)
    state = as_on_a_gpu(source)
    state["lxu_cache_state"][1, 2] = 7  # Trained in the cache, and not flushed.
    source.split_embedding_weights()[0][7] = state["lxu_cache_weights"][34].to(device)
    module.set_learning_rate(0.5)
    module.load_state_dict(state)
    assert_same(rows_and_state(module), rows_and_state(source))
    assert (module.iter.item(), module.get_learning_rate()) == (3, 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "EXACT_SGD"}, "momentum1_dev is unexpected"),
        ({"optimizer": "EXACT_ADAGRAD"}, "momentum2_dev is unexpected"),
        ({"optimizer": "PARTIAL_ROWWISE_ADAM"}, r"momentum2_\* hold 7540 values .* has 245"),
        ({"weights_precision": "FP16"}, r"weights_\* hold .*float32, but .*float16"),
        ({"shapes": [(40, 8), (6, 4), (199, 36)]}, r"rows_per_table is \[40, 5, 5, 200\]"),
        ({"shapes": [(40, 4), *SHAPES[1:]]}, "D_offsets is"),
        ({"features": [0, 1, 2]}, "hash_size_cumsum is"),
    ],
)
def test_another_modules_state_is_refused_whole(device, options, message):
    module = make_split(device, **{"optimizer": "ADAM", **options})
    before = snapshot(module)
    with pytest.raises(RuntimeError, match=message):
        module.load_state_dict(trained(device, optimizer="ADAM").state_dict(), strict=False)
    assert_same(snapshot(module), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"iter": None}, "iter is missing"),
        ({"momentum2_uvm": None}, "momentum2_uvm is missing"),
        ({"momentum2_dev": torch.empty(20, device="meta")}, "momentum2_dev has no values"),
        ({"momentum2_offsets": torch.tensor([0, 0, 0, 321])}, "table 2 outside"),
        ({"weights_placements": torch.full((4,), 4, dtype=torch.int32)}, "table 0 outside"),
        ({"row_counter_dev": torch.zeros(245)}, "row_counter_dev is unexpected"),
        ({"lxu_cache_weights": torch.zeros(64, 4)}, "lxu_cache_weights is"),
        ({"rowpool_format_version": torch.tensor(2)}, "rowpool_format_version is 2"),
        ({"rowpool_format_version": torch.tensor(1)}, "rowpool_seed is missing"),
    ],
)
def test_a_damaged_state_is_refused_whole(device, changes, message):
    state = as_on_a_gpu(trained(device, optimizer="ADAM")) | changes
    module = make_split(device, optimizer="ADAM")
    before = snapshot(module)
    with pytest.raises(RuntimeError, match=message):
        module.load_state_dict({key: one for key, one in state.items() if one is not None})
    assert_same(snapshot(module), before)


def test_the_dense_module_refuses_other_shapes_of_the_same_size(device):
    module = make_dense(device, [(6, 4)], None)
    before = snapshot(module)
    state = make_dense(device, [(3, 8)], None).state_dict()
    state["weights"].zero_()
    with pytest.raises(RuntimeError, match=r"D_offsets is \[0, 8\], but the module has \[0, 4\]"):
        module.load_state_dict(state)
    assert_same(snapshot(module), before)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (make_dense, {}),
        (make_split, {"optimizer": "ADAM"}),
        (make_split, {"optimizer": "NONE", "shapes": [(9, 4)] * 3}),
    ],
)
def test_keys_are_attributes_and_are_missed_and_loaded_onto_meta(device, make, options):
    module = make(device, **options)
    state = module.state_dict()
    for key, value in state.items():
        assert_same(getattr(module, key), value)
    result = module.load_state_dict({"bias": torch.zeros(1)}, strict=False)
    assert (sorted(result.missing_keys), result.unexpected_keys) == (sorted(state), ["bias"])
    empty = make(device, **options).to("meta")
    with pytest.raises(RuntimeError, match="call to_empty first"):
        empty.load_state_dict(state)
    empty.load_state_dict(state, assign=True)
    assert_same(snapshot(empty), snapshot(module))
