"""Training's options under torch.compile. Each must equal the eager step."""

import copy

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

from rowpool.optim import LAMB, Adam
from support import (
    assert_same,
    make_batch,
    make_block_batch,
    make_tables,
    peak_bytes,
    snapshot,
    train,
)

pytestmark = pytest.mark.compile

SIZES = [[2, 1], [0, 3], [4, 0]]


def pair(device, *shapes, **options):
    tables = make_tables(device, *shapes, **options)
    return tables, copy.deepcopy(tables)


def assert_alike(tables, twin):
    assert_same(snapshot(tables), snapshot(twin))
    assert_same(tables.storage.grad, twin.storage.grad)


def with_leaf_weights(batch):
    return batch._replace(weights=batch.weights.clone().requires_grad_())


@pytest.mark.parametrize(("optimizer", "trains"), [(LAMB(0.1), True), (None, True), (None, False)])
def test_gradients_of_rows_and_weights(device, optimizer, trains):
    shapes = [(2**16, 64), (9, 8)]
    tables, twin = pair(device, shapes, optimizer=optimizer, max_gradient=0.5, frozen=[1])
    compiled = torch.compile(tables.requires_grad_(trains), fullgraph=True)
    twin.requires_grad_(trains)
    for _ in range(2):
        batch = make_batch(device, shapes, weighted=True, capacity=60)
        ours, theirs = with_leaf_weights(batch), with_leaf_weights(batch)
        assert_same(train(compiled, ours), train(twin, theirs))
        assert_same(ours.weights.grad, theirs.weights.grad)
    assert_alike(tables, twin)
    if optimizer:
        assert peak_bytes(device, lambda: train(compiled, ours)) < tables.weight(0).nbytes / 4
        assert [parameter.grad for parameter in tables.parameters()] == [None]


def test_new_settings_and_freezing_reach_compiled_code(device):
    tables, twin = pair(device, optimizer=Adam(0.1))
    compiled, batch = torch.compile(tables, fullgraph=True, backend="aot_eager"), make_batch(device)
    for change in (id, lambda m: m.freeze(0), lambda m: m.set_optimizer(Adam(0.2, eps=1))):
        change(tables)
        change(twin)
        assert_same(train(compiled, batch), train(twin, batch))
        assert_alike(tables, twin)
    output = compiled(*batch)
    tables.half()
    with pytest.raises(RuntimeError, match="cast or moved"):
        output.sum().backward()


def test_modules_of_one_shape_share_a_graph_and_not_an_update(device):
    backend, batch = CompileCounterWithBackend("aot_eager"), make_batch(device)
    modules = [make_tables(device) for _ in range(3)]
    look_up = torch.compile(lambda tables: tables(*batch), fullgraph=True, backend=backend)
    sum(map(look_up, modules)).sum().backward()
    assert backend.frame_count == 1
    assert [int(tables.step) for tables in modules] == [1, 1, 1]


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_micro_batches_make_one_update(device, backend):
    tables, twin = pair(device)
    compiled = torch.compile(lambda *batch: tables(*batch) * 2, fullgraph=True, backend=backend)
    batches = [make_batch(device, capacity=80) for _ in range(3)]
    for _ in range(2):
        for module, call in ((tables, compiled), (twin, lambda *batch: twin(*batch) * 2)):
            with module.accumulate():
                train(call, batches[0])
                train(call, batches[1])
            train(call, batches[2])
    assert tables.step == 2
    assert_alike(tables, twin)


@pytest.mark.parametrize("case", ["equal calls", "beside eager", "unused", "checkpointed"])
def test_calls_before_one_backward_make_one_update(device, case):
    tables, twin = pair(device)
    first, second = make_batch(device), make_batch(device)

    def loss(module, wrap):
        def look_up(batch):
            return module(*batch).square()

        if case == "equal calls":
            return wrap(lambda: module(*first) * module(*first).flip(0))()
        if case == "checkpointed":
            return wrap(lambda: checkpoint(look_up, first, use_reentrant=False) + look_up(second))()
        if case == "beside eager":
            return look_up(first) + wrap(look_up)(second)
        wrap(look_up)(first)
        return wrap(look_up)(second)

    for steps in (1, 2):
        loss(tables, lambda function: torch.compile(function, fullgraph=True)).sum().backward()
        loss(twin, lambda function: function).sum().backward()
        assert tables.step == steps
        torch.testing.assert_close(snapshot(tables), snapshot(twin))


def test_a_call_that_could_not_be_joined_is_refused(device):
    tables, batch = make_tables(device), make_batch(device)
    compiled = torch.compile(tables, fullgraph=True, backend="aot_eager")
    outputs = [compiled(*batch) for _ in range(3)]
    outputs[0].sum().backward()  # The other two now pass for unused.
    with pytest.raises(RuntimeError, match="already updated EmbeddingTables from another call"):
        (outputs[1] + outputs[2]).sum().backward()


def test_autograd_grad_for_the_weights_alone_updates_nothing(device):
    tables, batch = make_tables(device), with_leaf_weights(make_batch(device, weighted=True))
    compiled = torch.compile(tables, fullgraph=True, backend="aot_eager")
    torch.autograd.grad(compiled(*batch).sum(), batch.weights)
    assert tables.step == 0
    torch.autograd.grad(compiled(*batch).sum(), list(tables.parameters()))
    assert tables.step == 1


def test_blocks_of_new_sizes_do_not_compile_again(device):
    tables, twin = pair(device)
    backend = CompileCounterWithBackend("inductor")
    compiled = torch.compile(tables, fullgraph=True, backend=backend)
    frames = []
    for extra in range(4):
        sizes = [[2 + extra, 1], [0, 3], [4, extra]]
        batch, blocks = make_block_batch(device, sizes, 90 + extra), tables.blocks(sizes)
        outputs = [module(*batch, blocks=blocks) for module in (compiled, twin)]
        assert_same(*outputs)
        for output in outputs:
            output.square().sum().backward()
        frames.append(backend.frame_count)
    assert frames[1] == frames[-1]
    assert_alike(tables, twin)
    with torch.no_grad():
        assert_same(compiled(*batch, blocks=blocks), twin(*batch, blocks=blocks))


def test_blocks_made_in_the_graph_fill_one_output(device):
    modules = [make_tables(device), make_tables(device, optimizer=None)]
    twins, batch = copy.deepcopy(modules), make_block_batch(device, SIZES)
    places = torch.tensor([[210, 242], [258, 258], [273, 417]], device=device)

    def merged(first, second):
        out = torch.ones(420, device=device)
        first(*batch, blocks=first.blocks(SIZES), out=out)
        return second(*batch, blocks=second.blocks(SIZES, places), out=out)

    outputs = torch.compile(merged, fullgraph=True)(*modules), merged(*twins)
    assert_same(*outputs)
    for output in outputs:
        output.square().sum().backward()
    for tables, twin in zip(modules, twins, strict=True):
        assert_alike(tables, twin)


@pytest.mark.parametrize("trains", [True, False])
def test_weights_written_in_the_graph_get_their_gradient(device, trains):
    batch = make_batch(device, weighted=True)
    tables, twin = pair(device)

    def look_up(module, source):
        weights = torch.zeros_like(batch.weights)
        weights.copy_(source)
        return module(*batch[:2], weights)

    ours, theirs = with_leaf_weights(batch).weights, with_leaf_weights(batch).weights
    compiled = torch.compile(look_up, fullgraph=True, backend="aot_eager")
    compiled(tables.requires_grad_(trains), ours).sum().backward()
    look_up(twin, theirs).sum().backward()
    assert_same(ours.grad, theirs.grad)


def test_a_sparse_gradient_breaks_the_graph(device):
    tables, twin = pair(device, [(9, 4)], optimizer=None, sparse=True)
    batch = make_batch(device, [(9, 4)])
    with pytest.raises(RuntimeError, match="cannot make a sparse gradient"):
        torch.compile(tables, fullgraph=True, backend="aot_eager")(*batch)
    torch.compiler.reset()
    assert_same(train(torch.compile(tables, backend="aot_eager"), batch), train(twin, batch))
    assert_alike(tables, twin)


def test_every_tensor_of_the_update_is_static_for_cuda_graphs(device):
    kinds = []

    def backend(graph, _inputs):
        inputs = graph.graph.find_nodes(op="placeholder")
        kinds.extend(
            node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") for node in inputs
        )
        return graph

    tables = make_tables(device, optimizer=Adam(0.1))
    torch.compile(tables, fullgraph=True, backend=backend)(*make_batch(device))
    assert sum(kind is not None for kind in kinds) == len([*tables.buffers(), *tables.parameters()])


@pytest.mark.graph
def test_reduce_overhead_accumulates(cuda):
    tables, twin = pair(cuda)
    compiled = torch.compile(lambda *b: tables(*b) * 2, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        batches = [make_batch(cuda, capacity=80) for _ in range(2)]
        for module, call in ((tables, compiled), (twin, lambda *batch: twin(*batch) * 2)):
            with module.accumulate():
                torch.compiler.cudagraph_mark_step_begin()
                train(call, batches[0])
            torch.compiler.cudagraph_mark_step_begin()
            train(call, batches[1])
    assert tables.step == 4
    assert_alike(tables, twin)


@pytest.mark.graph
def test_reduce_overhead_refuses_two_calls_outside_accumulate(cuda):
    tables, batches = make_tables(cuda), [make_batch(cuda) for _ in range(2)]

    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def both():
        return tables(*batches[0]) * tables(*batches[1])

    with pytest.raises(RuntimeError, match=r"with tables\.accumulate\(\)"):
        both().sum().backward()
