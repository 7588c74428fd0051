"""The torch.library operators, called directly."""

import dataclasses
import resource
from pathlib import Path

import pytest
import torch

from rowpool._layout import Layout
from rowpool.optim import SGD, RowwiseAdagrad
from support import assert_same, make_batch

SHAPES = [(5, 4), (3, 4)]


def lookup_arguments(device, pooling="sum"):
    batch = make_batch(device, SHAPES, weighted=pooling != "none")
    return {
        "layout": Layout.pack(SHAPES, None, pooling).encode(),
        "storage": torch.randn(76, device=device),
        "ids": batch.ids,
        "offsets": batch.offsets,
        "per_sample_weights": batch.weights,
    }


def update_arguments(device):
    lookup = lookup_arguments(device)
    _, plan = torch.ops.rowpool._tables_forward_and_plan(*lookup.values(), torch.float32, 0, False)
    layout, storage = lookup.pop("layout"), lookup.pop("storage")
    return {
        "layout": layout,
        "rule": RowwiseAdagrad(0.1)._encode(True),
        "max_gradient": 0.0,
        "storage": storage,
        "row_state": torch.zeros(8, device=device),
        "first_moment": None,
        "second_moment": None,
        "step": torch.tensor(0, device=device),
        "seed": torch.tensor(1, device=device),
        "learning_rate": torch.tensor(0.1, device=device),
        **lookup,
        "blocks": None,
        "plan": plan,
        "gradient": torch.randn(6, 8, device=device),
    }


def with_pieces(arguments):
    values = list(arguments.values())
    return (*values[:-6], values[-6:])


def test_the_layout_text_that_exported_programs_store():
    layout = Layout.pack([(5, 4), (3, 2)], [1, 0, 1], "mean")
    assert layout.encode() == "1 1 2 5 4 0 3 2 64 3 1 0 1"
    assert Layout.decode(layout.encode()) == layout
    layout = dataclasses.replace(layout, bounds="repair", frozen=frozenset({1}))
    assert layout.encode() == "1 1 2 5 4 0 3 2 64 3 1 0 1 1 1"
    assert Layout.decode(layout.encode()) == layout


@pytest.mark.compile
@pytest.mark.parametrize("pooling", ["sum", "none"])
def test_forward_passes_opcheck(device, pooling):
    arguments = (*lookup_arguments(device, pooling).values(), torch.float16, 0)
    results = torch.library.opcheck(torch.ops.rowpool.tables_forward.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.compile
@pytest.mark.parametrize("changes", [{}, {"rule": SGD(0.1)._encode(True), "row_state": None}])
def test_update_passes_opcheck(device, changes):
    arguments = with_pieces(update_arguments(device) | changes)
    results = torch.library.opcheck(torch.ops.rowpool._tables_update.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.compile
@pytest.mark.parametrize("name", ["dense", "sparse", "weights"])
def test_gradients_pass_opcheck(device, name):
    *_, pieces = with_pieces(arguments := update_arguments(device))
    storage = arguments["storage"].view(-1, 4)
    operator = getattr(torch.ops.rowpool, f"_tables_{name}_gradient").default
    results = torch.library.opcheck(operator, (arguments["layout"], 0.5, storage, pieces))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("layout", lambda text: "2" + text[1:], "layout has version 2"),
        ("layout", lambda text: text[:-2], "layout"),
        ("layout", lambda text: text + " 0 2", "layout freezes table 2 of 2"),
        ("rule", lambda text: text[:-4], "rule is '2 0 0 1e-08.*10 numbers"),
        ("plan", lambda plan: plan[:16], "plan_bytes is 16"),
        ("gradient", lambda _: None, "a piece has no gradient"),
        ("blocks", lambda _: torch.zeros(4).long(), "blocks (has 4 elements|is on cpu)"),
        ("storage", lambda storage: storage[:-1], "storage_bytes is 300"),
        ("storage", lambda storage: storage[::2], "storage is not contiguous"),
        ("ids", lambda ids: ids.short(), "ids is Short"),
        ("gradient", lambda gradient: gradient[1:], r"gradient has shape \[5, 8\].*\[6, 8\]"),
        ("gradient", lambda gradient: gradient.double(), "gradient is Double"),
        ("row_state", lambda _: None, "row_state_bytes is 0"),
        ("step", lambda step: step.int(), "step is Int"),
        ("learning_rate", lambda rate: rate.repeat(2), r"learning_rate has shape \[2\]"),
    ],
)
def test_update_refuses_what_would_overrun_a_buffer(device, name, change, message):
    arguments = update_arguments(device)
    before = arguments["storage"].clone()
    with pytest.raises(ValueError, match=message):
        torch.ops.rowpool._tables_update(*with_pieces(arguments | {name: change(arguments[name])}))
    assert_same(arguments["storage"], before)


def test_calls_do_not_leak_their_layout():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    arguments = lookup_arguments("cpu")
    arguments["layout"] += " " * 100_000
    before = resident_bytes()
    for _ in range(1000):
        torch.ops.rowpool.tables_forward(*arguments.values(), torch.float32, 0)
    assert resident_bytes() - before < 20_000_000


def test_an_update_lets_go_of_its_pieces(device):
    arguments = update_arguments(device)
    torch.ops.rowpool._tables_update(*with_pieces(arguments))
    assert {arguments[name]._use_count() for name in ("plan", "gradient", "row_state")} == {1}


@pytest.mark.parametrize("name", ["pooling", "format", "recipe", "scaling", "mode", "num_moments"])
def test_an_enumeration_is_not_cut_to_32_bits(device, name):
    ops, wide = torch.ops.rowpool, 2**32
    rows, ids = torch.ones(1, 2, device=device), torch.zeros(1, 1, dtype=torch.int64, device=device)
    data = rows.view(torch.uint8).clone()
    layout, storage, *_ = lookup_arguments(device).values()
    bag = (rows, ids, None, None, False)
    calls = {
        "pooling": lambda: ops.embedding_bag(-1, False, *bag, wide, -1, False, False),
        "format": lambda: ops.dequantize_rows(data, wide, 2, torch.float32),
        "recipe": lambda: ops.quantize_rows(-1, data, 1, 2, rows, wide, None, None),
        "scaling": lambda: ops.rope_frequencies(2, 1e4, wide),
        "mode": lambda: ops._tables_flush(layout, storage, wide),
        "num_moments": lambda: ops._tables_cache_bytes(layout, storage, wide),
    }
    with pytest.raises(ValueError, match=f"{name} is {wide}; there is none such"):
        calls[name]()


def test_a_selection_refuses_an_output_of_another_type_of_the_same_size(device):
    source, index = torch.ones(2, device=device), torch.tensor([1], device=device)
    out = torch.zeros(1, dtype=torch.int32, device=device)
    with pytest.raises(RuntimeError, match="does not have the result's shape and type"):
        torch.ops.rowpool.index_select_into(-1, False, source, 0, index, out)
