"""torch.compile and torch.export."""

import copy
import functools
import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters

import rowpool
from rowpool import optim
from rowpool.optim import SGD
from support import assert_same, make_batch, make_tables, peak_bytes, snapshot, steps_taken, train

pytestmark = pytest.mark.compile

LARGE = [(2**17, 64), (9, 8)]


class Doubled(torch.nn.Module):
    """Gives the compiler work of its own on both sides, which is exact in any order."""

    def __init__(self, tables):
        super().__init__()
        self.tables = tables

    def forward(self, ids, offsets, weights=None):
        return self.tables(ids, offsets, weights) * 2


@pytest.mark.parametrize(
    "options",
    [{"dtype": torch.float16}, {"optimizer": SGD(0.1)}, {"on_fault": "count"}],
    ids=["adagrad fp16", "sgd fp32", "counting"],
)
def test_a_compiled_step_updates_once_and_copies_no_table(device, options):
    tables = make_tables(device, LARGE, **options)
    twin, rows = copy.deepcopy(tables), tables.weight(0)
    compiled = torch.compile(Doubled(tables), fullgraph=True)
    for rate in (0.1, 0.3):
        batch = make_batch(device, LARGE, weighted=True, capacity=60)
        tables.set_learning_rate(rate)
        twin.set_learning_rate(rate)
        assert_same(train(compiled, batch), train(Doubled(twin), batch))
    assert steps_taken(tables) == 2
    assert_same(snapshot(tables), snapshot(twin))
    assert peak_bytes(device, lambda: train(compiled, batch)) < rows.nbytes / 4
    assert tables.weight(0).data_ptr() == rows.data_ptr()


@pytest.mark.parametrize("pooling", ["mean", "none"])
def test_dynamic_sizes_compile_once(device, pooling):
    shapes = [(20, 8), (30, 8), (4, 8)]
    tables = make_tables(device, shapes, pooling=pooling)
    twin = copy.deepcopy(tables)
    backend = CompileCounterWithBackend("inductor")
    compiled = torch.compile(tables, fullgraph=True, dynamic=True, backend=backend)
    frames = []
    for batch_size in (5, 9, 14):
        batch = make_batch(device, shapes, batch_size, capacity=20 * batch_size)
        assert_same(train(compiled, batch), train(twin, batch))
        frames.append(backend.frame_count)
    assert frames[0] == frames[-1]
    assert_same(snapshot(tables), snapshot(twin))


@pytest.mark.parametrize("graphs", [1, 2])
def test_two_compiled_calls_make_one_update(device, graphs):
    tables = make_tables(device, LARGE)
    twin = copy.deepcopy(tables)
    batches = [make_batch(device, LARGE, capacity=60) for _ in range(2)]

    def both(module):
        return module(*batches[0]) + module(*batches[1])

    def step():
        if graphs == 1:
            torch.compile(both, fullgraph=True)(tables).sum().backward()
        else:
            both(torch.compile(tables, fullgraph=True)).sum().backward()

    step()
    both(twin).sum().backward()
    assert steps_taken(tables) == 1
    assert_same(snapshot(tables), snapshot(twin))
    assert peak_bytes(device, step) < tables.weight(0).nbytes / 4


def test_a_compiled_lookup_without_gradients_reports_bad_ids(device):
    tables, batch = make_tables(device), make_batch(device)
    compiled = torch.compile(tables, fullgraph=True)

    def look_up_and_check():
        compiled(*batch)
        rowpool.check()

    with torch.no_grad():
        assert_same(compiled(*batch), tables(*batch))
        batch.ids[0] = 999
        with pytest.raises(IndexError, match="id 999 at position 0"):
            look_up_and_check()
    assert steps_taken(tables) == 0


@pytest.mark.graph
def test_reduce_overhead_replays_graphs_that_update_once(cuda):
    tables = make_tables(cuda, LARGE, dtype=torch.float16)
    twin, rows = copy.deepcopy(tables), tables.weight(0)
    compiled = torch.compile(Doubled(tables), fullgraph=True, mode="reduce-overhead")
    skips = counters["inductor"]["cudagraph_skips"]
    for step in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        batch = make_batch(cuda, LARGE, capacity=60)
        gradient = torch.randn(6, tables.output_dim, device=cuda)
        for module in (tables, twin):
            module.zero_grad()
            module.set_learning_rate(0.1 / (step + 1))
        peak = peak_bytes(cuda, functools.partial(train, compiled, batch, gradient))
        assert step == 0 or peak < rows.nbytes / 4  # Compiling may allocate to time its kernels.
        train(Doubled(twin), batch, gradient)
    assert counters["inductor"]["cudagraph_skips"] == skips
    assert steps_taken(tables) == 5
    assert tables.weight(0).data_ptr() == rows.data_ptr()
    assert_same(snapshot(tables), snapshot(twin))


def export(tables, batch, strict=False):
    sizes = {"ids": {0: torch.export.Dim.DYNAMIC}, "offsets": {0: torch.export.Dim.DYNAMIC}}
    return torch.export.export(Doubled(tables), batch[:2], dynamic_shapes=sizes, strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_looks_up_any_batch(device, strict):
    tables = make_tables(device)
    program = export(tables, make_batch(device), strict).module()
    batch = make_batch(device, batch_size=11)
    assert_same(program(*batch[:2]), tables(*batch).detach() * 2)


@pytest.mark.parametrize("rule", [optim.SGD, optim.Adagrad, optim.Adam, optim.PartialRowwiseAdam])
def test_the_tables_export_as_the_root_module(device, rule):
    tables, batch = make_tables(device, optimizer=rule(0.1)), make_batch(device)[:2]
    assert_same(torch.export.export(tables, batch).module()(*batch), tables(*batch).detach())


LOAD_AND_RUN = """
import sys, torch, rowpool
program = torch.export.load(sys.argv[1]).module()
ids, offsets, expected = torch.load(sys.argv[2])
assert torch.equal(program(ids, offsets), expected)
bystander = rowpool.nn.EmbeddingTables([(1, 1)], on_fault="count")
ids[0] = 999
try:
    program(ids, offsets)
    rowpool.check()
except IndexError as error:
    print(error)
assert bystander.fault_count == 0
"""


def test_an_exported_program_runs_and_reports_in_another_process(device, tmp_path):
    tables, batch = make_tables(device), make_batch(device)
    files = [tmp_path / "program.pt2", tmp_path / "case.pt"]
    torch.export.save(export(tables, batch), files[0])
    torch.save((batch.ids, batch.offsets, tables(*batch).detach() * 2), files[1])
    printed = subprocess.check_output([sys.executable, "-c", LOAD_AND_RUN, *files], text=True)
    assert "id 999 at position 0" in printed
