"""One update from several calls: in one backward, or over micro-batches."""

import copy

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from rowpool.optim import Adam
from support import (
    Reference,
    assert_same,
    every_rule,
    make_batch,
    make_tables,
    peak_bytes,
    snapshot,
    train,
)

RULE = Adam(0.1, eps=0.01)


def prepare(device, calls=2, optimizer=RULE):
    tables = make_tables(device, optimizer=optimizer)
    batches = [make_batch(device, weighted=True, capacity=80) for _ in range(calls)]
    return tables, Reference(tables, range(3), "sum", optimizer), batches


def expect_one_update(tables, reference, batches):
    """For a loss that is the sum of the outputs' sines."""
    first, *more = [(batch, reference.forward(batch).cos()) for batch in batches]
    reference.update(*first, *more)
    reference.check(tables)
    assert tables.pending == 0


def loss_of(tables, *batches):
    return sum(tables(*batch).sin().sum() for batch in batches)


class Fails(torch.autograd.Function):
    @staticmethod
    def forward(_ctx, value):
        return value.clone()

    @staticmethod
    def backward(_ctx, _gradient):
        raise ArithmeticError


@every_rule
def test_calls_before_one_backward_make_one_update(device, optimizer):
    tables, reference, batches = prepare(device, 2, optimizer)
    batches.append(make_batch(device, batch_size=11))
    for _ in range(3):
        loss_of(tables, *batches).backward()
        expect_one_update(tables, reference, batches)


def test_calls_with_a_backward_each_make_an_update_each(device):
    tables, reference, batches = prepare(device)
    for batch, output in [(batch, tables(*batch)) for batch in batches]:
        output.backward(gradient := torch.randn_like(output))
        reference.update(batch, gradient)
        reference.check(tables)


@pytest.mark.parametrize("unused", [0, 1])
def test_an_unused_output_holds_nothing_up(device, unused):
    tables, reference, batches = prepare(device)
    losses = [loss_of(tables, batch) for batch in batches]
    losses[1 - unused].backward()
    expect_one_update(tables, reference, [batches[1 - unused]])


def test_a_lone_call_updates_without_waiting_for_the_end_of_backward(device):
    tables, _, (batch, _) = prepare(device)
    losses, seen = [], []
    for _ in range(2):
        tables(*batch)  # Neither a dropped output nor a finished one counts.
        weights = batch.weights.clone().requires_grad_()
        weights.register_hook(lambda _: seen.append(int(tables.step)))
        losses.append(loss_of(tables, batch._replace(weights=weights)))
        losses[-1].backward()
    assert seen == [1, 2]


@pytest.mark.parametrize("accumulates", [False, True])
def test_a_backward_that_raises_halfway_leaves_nothing_behind(device, accumulates):
    tables, reference, (first, second) = prepare(device)
    failing = Fails.apply(tables(*first)).sum() + loss_of(tables, second)
    with pytest.raises(ArithmeticError) as _kept_traceback:  # noqa: PT012
        if accumulates:
            with tables.accumulate():
                failing.backward()
        else:
            failing.backward()
    assert (tables.step, tables.pending) == (0, 0)
    loss_of(tables, first).backward()
    expect_one_update(tables, reference, [first])


def test_each_backward_of_a_retained_graph_is_one_update(device):
    tables, reference, batches = prepare(device)
    calls = [(batch, reference.forward(batch).cos()) for batch in batches]
    loss = loss_of(tables, *batches)
    for retain in (True, True, False):
        loss.backward(retain_graph=retain)
        reference.update(*calls[0], calls[1])
        reference.check(tables)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("wrapped", [(True, True), (True, False), (False, True)])
def test_checkpointed_calls_make_one_update(device, wrapped, reentrant):
    tables, reference, batches = prepare(device)
    one = torch.ones((), device=device, requires_grad=True)

    def part(batch, scale):
        return loss_of(tables, batch) * scale

    for _ in range(2):
        sum(
            checkpoint(part, batch, one, use_reentrant=reentrant) if wraps else part(batch, one)
            for batch, wraps in zip(batches, wrapped, strict=True)
        ).backward()
        expect_one_update(tables, reference, batches)


def test_autograd_grad_updates_only_if_asked_for_the_tables(device):
    tables, reference, batches = prepare(device)
    weights = batches[0].weights.clone().requires_grad_()
    loss = loss_of(tables, batches[0]._replace(weights=weights), batches[1])
    torch.autograd.grad(loss, weights, retain_graph=True)
    loss.backward(inputs=[weights], retain_graph=True)
    assert tables.step == 0
    torch.autograd.grad(loss, [weights, *tables.parameters()])
    expect_one_update(tables, reference, batches)


@every_rule
@pytest.mark.parametrize("ending", ["backward", "update", "step"])
def test_micro_batches_in_reused_buffers_make_one_update(device, optimizer, ending):
    tables, reference, batches = prepare(device, 3, optimizer)
    buffers, gradient = copy.deepcopy(batches[0]), torch.empty(6, tables.output_dim, device=device)

    def micro_step(batch):
        for buffer, part in zip(buffers, batch, strict=True):
            buffer.data.copy_(part)  # Through .data, so no version shows it.
        output = tables(*buffers)
        gradient.data.copy_(output.detach().cos())
        output.backward(gradient)

    for steps in range(2):
        with tables.accumulate():
            for batch in batches[: 2 if ending == "backward" else 3]:
                micro_step(batch)
        assert tables.step == steps
        if ending == "backward":
            micro_step(batches[2])
        else:
            (tables.update if ending == "update" else tables.as_optimizer().step)()
        tables.update()  # Nothing is left.
        expect_one_update(tables, reference, batches)


@pytest.mark.parametrize(
    "action",
    [
        lambda tables: tables.state_dict(),
        lambda tables: tables.load_state_dict({}),
        lambda tables: tables.half(),
        lambda tables: tables.freeze(0),
        copy.deepcopy,
    ],
)
def test_what_would_lose_pending_gradients_is_refused(device, action):
    tables, reference, batches = prepare(device)
    with tables.accumulate():
        loss_of(tables, *batches).backward()
    with pytest.raises(RuntimeError, match="would lose the accumulated gradients of 2 calls"):
        action(tables)
    tables.to(device).update()
    expect_one_update(tables, reference, batches)


def test_a_cast_inside_accumulate_is_refused(device):
    tables = make_tables(device)
    with tables.accumulate(), pytest.raises(RuntimeError, match="cast or moved inside accumulate"):
        tables.half()


@pytest.mark.parametrize("drop", [lambda m: m.discard(), lambda m: m.as_optimizer().zero_grad()])
def test_discard_drops_what_was_kept(device, drop):
    tables, _, (first, second) = prepare(device)
    twin = copy.deepcopy(tables)
    with tables.accumulate():
        train(tables, first)
    drop(tables)
    assert_same(train(tables, second), train(twin, second))
    assert_same(snapshot(tables), snapshot(twin))


def test_a_gradient_changed_while_it_waits_is_refused(device):
    tables, _, batches = prepare(device)
    outputs = [tables(*batch) for batch in batches]
    gradients = [torch.ones_like(output) for output in outputs]

    def spoil(_):
        gradients[1].zero_()

    outputs[0].register_hook(spoil)
    with pytest.raises(RuntimeError, match="modified in place during backward"):
        torch.autograd.backward(outputs, gradients)
    assert tables.step == 0


def test_accumulation_copies_no_table(device):
    shapes = [(2**17, 64)]
    tables, batch = make_tables(device, shapes), make_batch(device, shapes)

    def step():
        with tables.accumulate():
            train(tables, batch)
        train(tables, batch)

    assert peak_bytes(device, step) < tables.weight(0).nbytes / 4


def test_pieces_from_another_stream_are_awaited(cuda):
    tables, reference, batches = prepare(cuda)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), tables.accumulate():
        for batch in batches:
            torch.cuda._sleep(50_000_000)
            loss_of(tables, batch).backward()
    tables.update()
    expect_one_update(tables, reference, batches)


@pytest.mark.parametrize("optimizer", [torch.optim.Adafactor, torch.optim.SparseAdam])
@pytest.mark.parametrize("whole", [True, False])
def test_the_anchor_keeps_no_gradient_for_optimizers_to_trip_on(device, optimizer, whole):
    tables, _, batches = prepare(device)
    loss_of(tables, batches[0]).backward(inputs=None if whole else list(tables.parameters()))
    optimizer(tables.parameters()).step()
    torch.nn.utils.clip_grad_norm_(tables.parameters(), 1, norm_type=torch.inf)
    assert [parameter.grad for parameter in tables.parameters()] == [None]
    assert tables.step == 1
