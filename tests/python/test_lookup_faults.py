"""Who raises a bad id of the drop-in lookups, and when."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import rowpool
from rowpool import _ops
from rowpool._embedding_ops import EMBEDDING
from support import assert_same

FUNCTIONS = {
    "index_select": lambda ids, rows: rowpool.index_select(rows, 0, ids),
    "embedding": rowpool.embedding,
    "scaled": lambda ids, rows: rowpool.embedding(ids, rows, output_dtype=torch.float16),
    "embedding_bag": lambda ids, rows: rowpool.embedding_bag(ids[:, None], rows),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def good_and_bad(device):
    return torch.tensor([1, 2], device=device), torch.tensor([1, -1], device=device)


@each_function
def test_the_cpu_raises_at_once(function):
    with pytest.raises(IndexError, match="id -1 at position 1") as raised:
        function(good_and_bad("cpu")[1], torch.ones(3, 2))
    assert isinstance(raised.value, RuntimeError)


@each_function
def test_a_gpu_gives_zeros_and_the_next_call_raises(cuda, function):
    rows = torch.ones(3, 2, device=cuda, requires_grad=True)
    good, bad = good_and_bad(cuda)
    output = function(bad, rows)
    assert output.tolist() == [[1, 1], [0, 0]]
    output.sum().backward()
    assert rows.grad[:, 0].tolist() == [0, 1, 0]
    with pytest.raises(IndexError, match=r"earlier lookup.*id -1 at position 1"):
        function(good, rows)
    assert function(good, rows).tolist() == [[1, 1], [1, 1]]
    function(bad, rows.detach())
    with pytest.raises(IndexError, match="earlier lookup"):
        rowpool.check()


@pytest.mark.parametrize("kind", [rowpool.nn.Embedding, rowpool.nn.EmbeddingBag])
def test_only_the_owner_raises(cuda, kind):
    owner, other = kind(3, 2, device=cuda), kind(3, 2, device=cuda)
    counter = kind(3, 2, device=cuda, on_fault="count")
    good, bad = (ids[None] for ids in good_and_bad(cuda))
    for module in (owner, counter, counter):
        module(bad)
        torch.cuda.synchronize()
    other(good)
    rowpool.embedding(good, other.weight)
    assert (owner.fault_count, other.fault_count, counter.fault_count) == (1, 0, 2)
    assert (counter.take_faults()[0], counter.fault_count) == (2, 0)
    with pytest.raises(IndexError, match="earlier lookup"):
        owner(good)
    rowpool.check()


def test_a_recomputed_forward_does_not_raise(cuda):
    module = rowpool.nn.Embedding(3, 2, device=cuda)
    bad = good_and_bad(cuda)[1]
    loss = checkpoint(lambda ids: module(ids).square().sum(), bad, use_reentrant=False)
    torch.cuda.synchronize()
    loss.backward()
    with pytest.raises(IndexError, match="earlier lookup"):
        rowpool.check()


@pytest.mark.parametrize("capturing", [False, True])
def test_a_polled_fault_is_raised_unless_capturing(monkeypatch, capturing):
    """Stands in for a GPU, so that this route also runs without one."""
    real = EMBEDDING.eager

    def with_past_fault(record, poll, *arguments):
        if poll:
            raise RuntimeError("an earlier lookup had a fault: call rowpool.check()")
        return real(record, poll, *arguments)

    monkeypatch.setattr(EMBEDDING, "eager", with_past_fault)
    monkeypatch.setattr(_ops, "take_faults", lambda _: (1, "id 7 is bad", 4, 1))
    monkeypatch.setattr(rowpool._faults, "is_capturing", lambda: capturing)
    ids, rows = good_and_bad("cpu")[0], torch.randn(3, 2)
    if capturing:
        assert_same(rowpool.embedding(ids, rows), rows[1:])
    else:
        with pytest.raises(IndexError, match="id 7 is bad"):
            rowpool.embedding(ids, rows)


@pytest.mark.parametrize(("kind", "error"), [(1, IndexError), (5, ValueError), (6, ValueError)])
def test_a_recorded_fault_s_kind_picks_its_exception(monkeypatch, kind, error):
    monkeypatch.setattr(_ops, "take_faults", lambda _: (1, "any words", 6, kind))
    with pytest.raises(error, match="earlier update of rows on the GPU, any words"):
        rowpool.check()


@each_function
def test_mixed_devices_are_refused(cuda, function):
    for ids, rows in (("cpu", cuda), (cuda, "cpu")):
        with pytest.raises(RuntimeError, match="same device"):
            function(good_and_bad(ids)[0], torch.ones(3, 2, device=rows))


def test_a_module_claims_its_record_under_fake_tensors():
    with FakeTensorMode():
        assert rowpool.nn.Embedding(3, 4).take_faults() == (0, "")
