"""CUDA graphs. Each replay must equal the eager step bit for bit."""

import copy

import pytest
import torch

import rowpool
from support import (
    SHAPES,
    Batch,
    assert_same,
    capture,
    every_rule,
    make_batch,
    make_block_batch,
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


@every_rule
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

    def capture_both():
        with torch.cuda.graph(forward):
            outputs.append(tables(*static))
        with torch.cuda.graph(backward, pool=forward.pool()):
            outputs[0].backward(gradient)

    assert peak_bytes(cuda, capture_both) < rows.nbytes / 2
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


def captured_from_start(tables, step):
    """Captures `step(tables)`, and undoes the warm-up. Also returns an equal module."""
    twin = copy.deepcopy(tables)
    graph, result = capture(lambda: step(tables))
    tables.load_state_dict(twin.state_dict())
    return graph, result, twin


def test_a_replay_follows_a_scheduler(cuda):
    tables, batch = make_tables(cuda), padded_batch(cuda)
    graph, _, twin = captured_from_start(tables, lambda module: train(module, batch))
    schedule = torch.optim.lr_scheduler.ExponentialLR(tables.as_optimizer(), 0.5)
    for step in range(4):
        graph.replay()
        schedule.step()
        twin.set_learning_rate(0.1 * 0.5**step)
        train(twin, batch)
        assert_same(tables.weight(0), twin.weight(0))
    spare = torch.zeros(1, device=cuda)

    def capture_the_schedule():
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            spare.add_(1)
            schedule.step()

    with pytest.raises(RuntimeError, match="step the scheduler outside it"):
        capture_the_schedule()


@pytest.mark.parametrize("accumulates", [False, True])
def test_a_replay_makes_one_update_of_several_calls(cuda, accumulates):
    tables, statics = make_tables(cuda), [padded_batch(cuda) for _ in range(2)]

    def step(module):
        if accumulates:
            with module.accumulate():
                train(module, statics[0])
            train(module, statics[1])
        else:
            (module(*statics[0]) * module(*statics[1])).sum().backward()

    graph, _, twin = captured_from_start(tables, step)
    for steps in (1, 2):
        for static in statics:
            refill(static, padded_batch(cuda, longest=7 * steps))
        graph.replay()
        step(twin)
        assert steps_taken(tables) == steps
        assert_same(snapshot(tables), snapshot(twin))


def test_eager_gradients_cannot_join_a_captured_update(cuda):
    tables, batch = make_tables(cuda), padded_batch(cuda)
    spare = torch.zeros(1, device=cuda)
    with tables.accumulate():
        train(tables, batch)

    def capture_the_update():
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            spare.add_(1)
            tables.update()

    with pytest.raises(RuntimeError, match="both inside and outside a CUDA graph"):
        capture_the_update()
    tables.update()
    assert steps_taken(tables) == 1


def test_micro_batches_in_one_graph_cannot_be_updated_in_another(cuda):
    tables, batch = make_tables(cuda), padded_batch(cuda)
    spare = torch.zeros(1, device=cuda)

    def micro_step():
        tables.discard()  # What the warm-up kept.
        with tables.accumulate():
            train(tables, batch)

    def capture_the_update():
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            spare.add_(1)
            tables.update()

    _graph, _ = capture(micro_step)
    with pytest.raises(RuntimeError, match="or from two"):
        capture_the_update()
    assert (tables.step, tables.pending) == (0, 1)


@pytest.mark.parametrize("options", [{}, {"optimizer": None}], ids=["update", "gradient"])
def test_a_replay_follows_new_blocks_and_gives_gradients(cuda, options):
    tables, sizes = make_tables(cuda, **options), [[2, 1], [0, 3], [4, 0]]
    static, blocks = make_block_batch(cuda, sizes, 64), tables.blocks(sizes, output_size=400)

    def step(module):
        weights = static.weights.clone().requires_grad_()
        output = module(*static[:2], weights, blocks=blocks)
        gradients = torch.autograd.grad(output.sin().sum(), [weights, *module.parameters()])
        return output.detach(), gradients

    graph, results, twin = captured_from_start(tables, step)
    for sizes in ([[0, 0], [0, 1], [4, 5]], [[7, 1], [1, 1], [0, 0]]):
        refill(static, make_block_batch(cuda, sizes, 64))
        blocks.copy_(tables.blocks(sizes, output_size=400))
        graph.replay()
        assert_same(results, step(twin))
        assert_same(snapshot(tables), snapshot(twin))


def test_a_graphed_callable_refuses_to_accumulate(cuda):
    tables, batch = make_tables(cuda), padded_batch(cuda)
    torch.cuda.make_graphed_callables(tables, batch[:2])
    train(tables, batch[:2])
    assert [parameter.grad for parameter in tables.parameters()] == [None]
    with tables.accumulate(), pytest.raises(RuntimeError, match="cannot accumulate"):
        train(tables, batch[:2])
