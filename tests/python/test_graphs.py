"""CUDA graphs. Each replay must equal the eager step bit for bit."""

import copy

import pytest
import torch

import rowpool
from rowpool.optim import SGD, RowwiseAdagrad
from support import (
    SHAPES,
    Batch,
    assert_same,
    make_batch,
    make_tables,
    peak_bytes,
    snapshot,
    steps_taken,
    train,
)

pytestmark = pytest.mark.graph

BATCH_SIZE = 64
CAPACITY = 8192
LARGE = [(2**18, 64), (9, 8)]


def padded_batch(device, shapes=SHAPES, longest=4, weighted=False):
    return make_batch(
        device, shapes, BATCH_SIZE, longest=longest, weighted=weighted, capacity=CAPACITY
    )


def refill(static, batch):
    for target, source in zip(static, batch, strict=True):
        if target is not None:
            target.copy_(source)


def live_part(batch):
    count = int(batch.offsets[-1])
    weights = None if batch.weights is None else batch.weights[:count]
    return Batch(batch.ids[:count], batch.offsets, weights)


def random_gradient(tables, device):
    return torch.randn(BATCH_SIZE, tables.output_dim, device=device)


@pytest.mark.parametrize("optimizer", [SGD(0.1), RowwiseAdagrad(0.1)], ids=repr)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("pooling", "weighted"), [("sum", True), ("mean", False)])
def test_a_replay_follows_new_ids_counts_and_rates(cuda, optimizer, dtype, pooling, weighted):
    tables = make_tables(cuda, optimizer=optimizer, dtype=dtype, pooling=pooling)
    twin = copy.deepcopy(tables)
    static, gradient = padded_batch(cuda, weighted=weighted), random_gradient(tables, cuda)
    train(tables, static, gradient)
    train(twin, static, gradient)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = train(tables, static, gradient)
    assert steps_taken(tables) == 1

    for longest, rate in [(40, 0.3), (1, 0.02), (0, 0.5), (9, torch.tensor(0.07, device=cuda))]:
        batch = padded_batch(cuda, longest=longest, weighted=weighted)
        refill(static, batch)
        gradient.normal_()
        tables.set_learning_rate(rate)
        twin.set_learning_rate(rate)
        graph.replay()
        assert_same(output, train(twin, live_part(batch), gradient))
        assert_same(snapshot(tables), snapshot(twin))
    rowpool.check()


def test_a_replay_without_pooling_zeroes_the_unused_rows(cuda):
    shapes = [(50, 12), (7, 12)]
    tables = make_tables(cuda, shapes, pooling="none", dtype=torch.bfloat16)
    twin = copy.deepcopy(tables)
    static, gradient = padded_batch(cuda, shapes), torch.randn(CAPACITY, 12, device=cuda)
    train(copy.deepcopy(tables), static, gradient)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = train(tables, static, gradient)
    for longest in (30, 2):
        refill(static, padded_batch(cuda, shapes, longest))
        graph.replay()
        count = int(static.offsets[-1])
        assert_same(output[:count], train(twin, live_part(static), gradient[:count]))
        assert not output[count:].any()
    assert_same(snapshot(tables), snapshot(twin))


def test_the_first_use_of_a_layout_may_be_captured(cuda):
    shapes = [(1237, 24), (11, 3)]  # No other test has these.
    tables, static = make_tables(cuda, shapes), padded_batch(cuda, shapes)
    twin, gradient = copy.deepcopy(tables), random_gradient(tables, cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = train(tables, static, gradient)
    graph.replay()
    assert_same(output, train(twin, static, gradient))
    assert_same(snapshot(tables), snapshot(twin))


def test_forward_and_backward_as_separate_graphs(cuda):
    tables, static = make_tables(cuda, LARGE, dtype=torch.float16), padded_batch(cuda, LARGE)
    gradient, rows = random_gradient(tables, cuda), tables.weight(0)
    train(tables, static, gradient)
    twin = copy.deepcopy(tables)
    forward, backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    outputs = []

    def capture():
        with torch.cuda.graph(forward):
            outputs.append(tables(*static))
        with torch.cuda.graph(backward, pool=forward.pool()):
            outputs[0].backward(gradient)

    assert peak_bytes(cuda, capture) < rows.nbytes / 2
    for step in (1, 2, 3):
        refill(static, padded_batch(cuda, LARGE, longest=5 * step))
        forward.replay()
        assert steps_taken(tables) == step
        backward.replay()
        assert steps_taken(tables) == step + 1
        assert_same(outputs[0].detach(), train(twin, live_part(static), gradient))
    assert tables.weight(0).data_ptr() == rows.data_ptr()
    assert_same(snapshot(tables), snapshot(twin))


def test_make_graphed_callables(cuda):
    tables, sample = make_tables(cuda, LARGE, dtype=torch.float16), padded_batch(cuda, LARGE)
    twin, rows = copy.deepcopy(tables), tables.weight(0)
    peak = peak_bytes(cuda, lambda: torch.cuda.make_graphed_callables(tables, sample[:2]))
    assert peak < rows.nbytes / 2
    tables.load_state_dict(twin.state_dict())  # Its warm-up trained the tables.
    for step in (1, 2, 3):
        batch = padded_batch(cuda, LARGE, longest=5 * step)
        assert_same(train(tables, batch[:2]), train(twin, batch))
        assert steps_taken(tables) == step
    assert tables.weight(0).data_ptr() == rows.data_ptr()
    assert_same(snapshot(tables), snapshot(twin))


def test_capture_never_raises_and_replays_record_their_faults(cuda):
    tables, static = make_tables(cuda), padded_batch(cuda)
    gradient = random_gradient(tables, cuda)
    static.ids[0] = 999
    train(tables, static, gradient)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # It begins by waiting, so the fault has arrived.
        train(tables, static, gradient)
    with pytest.raises(IndexError, match="id 999 at position 0"):
        rowpool.check()

    static.ids[0] = 888
    graph.replay()
    graph.replay()
    with pytest.raises(IndexError, match=r"id 888 at position 0.*in all: 2\)"):
        rowpool.check()

    before = snapshot(tables)
    static.ids.zero_()
    static.offsets[-1] = CAPACITY + 1
    graph.replay()
    with pytest.raises(IndexError, match=f"offset {CAPACITY + 1}"):
        rowpool.check()
    assert_same(snapshot(tables), before)

    refill(static, padded_batch(cuda))
    graph.replay()
    rowpool.check()
    assert steps_taken(tables) == 4
