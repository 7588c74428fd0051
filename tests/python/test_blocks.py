"""A batch size for each feature."""

import copy

import pytest
import torch

import rowpool
from rowpool.optim import Adagrad
from support import SHAPES, Batch, assert_same, make_block_batch, make_tables, snapshot

SIZES = [[2, 1], [0, 3], [4, 0]]


def padded(batch, sizes):
    """The same bags with one batch size, and the flat place of each element of its output."""
    totals = [sum(parts) for parts in sizes]
    lengths = batch.offsets.diff().split(totals)
    lengths = torch.cat([torch.nn.functional.pad(x, (0, max(totals) - len(x))) for x in lengths])
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])

    def flatten(output):
        columns = output.split([dim for _, dim in SHAPES], dim=1)
        blocks = [x[: sum(parts)].split(parts) for x, parts in zip(columns, sizes, strict=True)]
        return torch.cat([block.flatten() for part in zip(*blocks, strict=True) for block in part])

    return batch._replace(offsets=offsets), flatten


@pytest.mark.parametrize("optimizer", [Adagrad(0.1, eps=0.01), None])
@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize("sizes", [SIZES, [[5], [1], [70]], [[0, 0]] * 3])
def test_blocks_act_as_a_padded_batch(device, sizes, pooling, optimizer):
    tables = make_tables(device, pooling=pooling, optimizer=optimizer)
    twin, batch = copy.deepcopy(tables), make_block_batch(device, sizes)
    plain, flatten = padded(batch, sizes)
    weights = [batch.weights.clone().requires_grad_() for _ in range(2)]
    blocks = tables.blocks([parts[0] if len(parts) == 1 else parts for parts in sizes])
    with torch.no_grad():
        served = tables(*batch, blocks=blocks)
    output = tables(*batch[:2], weights[0], blocks=blocks)
    expected = flatten(twin(*plain[:2], weights[1]))
    assert_same(served, output)
    torch.testing.assert_close(output, expected)
    for result in (output, expected):
        result.backward(served.cos())
    torch.testing.assert_close(weights[0].grad, weights[1].grad)
    torch.testing.assert_close(tables.storage.grad, twin.storage.grad)
    torch.testing.assert_close(snapshot(tables), snapshot(twin))


def test_the_default_layout_is_part_major(device):
    blocks = make_tables(device, [(1, 4), (1, 8)]).blocks([[2, 1], [1, 3]])
    assert blocks.first_bags.tolist() == [0, 2, 3, 4, 7]
    assert blocks._tensor[5:].tolist() == [0, 16, 8, 20]
    assert (blocks.num_bags, blocks.parts, blocks.output_size) == (7, 2, 44)


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize("is_view", [False, True])
def test_two_modules_fill_one_output_and_both_train(device, as_tensor, is_view):
    modules = [make_tables(device, [(5, dim)]) for dim in (2, 3)]
    twins = copy.deepcopy(modules)
    batch = Batch(torch.tensor([4, 1]), torch.tensor([0, 1, 2])).to(device)
    out = (
        torch.full((13,), 7.0, device=device)[1:] if is_view else torch.full((12,), 7.0).to(device)
    )
    for tables, places in zip(modules, ([[0, 6]], [[2, 8]]), strict=True):
        blocks = tables.blocks([[1, 1]], torch.tensor(places).to(device) if as_tensor else places)
        assert tables(*batch, blocks=blocks, out=out) is out
    parts = [twin(*batch) for twin in twins]
    expected = torch.cat([*parts, torch.full((2, 1), 7.0, device=device)], dim=1).flatten()
    assert_same(out, expected)
    gradient = torch.randn(12, device=device)
    torch.autograd.backward([out, expected], [gradient, gradient])
    torch.testing.assert_close(list(map(snapshot, modules)), list(map(snapshot, twins)))
    assert [int(tables.step) for tables in modules] == [1, 1]


def test_gaps_in_a_new_output_are_zero(device):
    tables = make_tables(device, [(5, 2)])
    tables.weight(0).fill_(1)
    batch = Batch(torch.tensor([4, 1]), torch.tensor([0, 1, 2])).to(device)
    output = tables(*batch, blocks=tables.blocks([[1, 1]], [[4, 1]], output_size=7))
    assert output.tolist() == [0, 1, 1, 0, 1, 1, 0]


def test_accumulation_copies_the_blocks(device):
    tables, other = make_tables(device), [[1, 2], [2, 1], [1, 3]]
    twin, reused = copy.deepcopy(tables), tables.blocks(SIZES)
    with tables.accumulate(), twin.accumulate():
        for sizes in (SIZES, other):
            batch, blocks = make_block_batch(device, sizes), tables.blocks(sizes)
            tables(*batch, blocks=reused.copy_(blocks)).sin().sum().backward()
            twin(*batch, blocks=blocks).sin().sum().backward()
    tables.update()
    twin.update()
    assert_same(snapshot(tables), snapshot(twin))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t, _: t.blocks([1, 2]), ValueError, "2 entries, but there are 3 features"),
        (lambda t, _: t.blocks(3), TypeError, "batch_sizes is 3"),
        (lambda t, _: t.blocks([[1], [1, 2], [1]]), ValueError, "same number of parts"),
        (lambda t, _: t.blocks([1, -1, 1]), ValueError, "batch_sizes holds -1"),
        (lambda t, _: t.blocks([1, 1.5, 1]), TypeError, "must hold integers"),
        (lambda t, _: t.blocks([1, 1, 1], [0, 15, 30]), ValueError, "at 15, inside another"),
        (lambda t, _: t.blocks(SIZES, [0, 100, 200]), ValueError, "must have 2 parts"),
        (lambda t, _: t.blocks([1, 1, 1], output_size=56), ValueError, "blocks end at 57"),
        (lambda t, _: t.blocks(SIZES).copy_(t.blocks([1] * 3)), ValueError, "num_bags is 3"),
        (lambda t, b: t(*b, blocks=t.blocks([1] * 3)), ValueError, "11 elements.*has 3 bags"),
        (lambda t, b: t(*b, blocks=SIZES), TypeError, "blocks is of type list"),
        (lambda t, b: t(*b, out=b.weights), ValueError, "out is given, but blocks is not"),
        (lambda t, b: t(*b, blocks=t.blocks(SIZES), out=b.ids), TypeError, "out is torch.int64"),
        (lambda t, b: t(*b, blocks=t.blocks(SIZES), out=b.weights), ValueError, "needs 207"),
        (lambda *_: make_tables("cpu", pooling="none").blocks(SIZES), ValueError, "need pooling"),
        (
            lambda t, b: t(*b, blocks=make_tables("cpu", SHAPES[::-1]).blocks(SIZES)),
            ValueError,
            "other features or dims",
        ),
    ],
)
def test_wrong_blocks_are_named(device, call, error, message):
    with pytest.raises(error, match=message):
        call(make_tables(device), make_block_batch(device, SIZES))


def test_a_block_past_the_output_is_a_fault_and_trains_nothing(device):
    tables, batch = make_tables(device), make_block_batch(device, SIZES)
    blocks, before = tables.blocks(SIZES), snapshot(tables)
    blocks._tensor[-2] = 10**6

    def step():
        tables(*batch, blocks=blocks).sum().backward()
        rowpool.check()

    with pytest.raises(IndexError, match="block"):
        step()
    assert_same(snapshot(tables), before)


def test_making_blocks_does_not_wait_for_the_device(cuda):
    tables, places = make_tables(cuda), torch.zeros(2, 3, dtype=torch.int64, device=cuda).t()
    tables.blocks(SIZES)
    torch.cuda.set_sync_debug_mode("error")
    try:
        made = tables.blocks(SIZES), tables.blocks(SIZES, places)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(made[0].first_bags, made[1].first_bags)
