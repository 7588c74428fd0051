"""rowpool.embedding, rowpool.embedding_bag and their modules."""

import copy
import pickle

import hypothesis
import hypothesis.strategies as st
import pytest
import torch

import rowpool
from lookup_support import assert_rounded, compare, widened
from support import FLOAT_DTYPES, assert_same

INDEX_DTYPES = st.sampled_from([torch.int32, torch.int64])


def draw_table(data, device):
    torch.manual_seed(0)
    rows, dim = data.draw(st.integers(1, 9)), data.draw(st.sampled_from([1, 3, 8, 33]))
    dtype = data.draw(st.sampled_from([*FLOAT_DTYPES, torch.float64]))
    wide = torch.randn(rows, 2 * dim).to(device, dtype)
    views = [wide[:, :dim].contiguous(), wide[:, dim:], wide[:, ::2]]
    options = {"padding_idx": data.draw(st.none() | st.integers(-rows, rows - 1))}
    if dtype.itemsize >= 4 and data.draw(st.booleans()):
        options |= {"max_norm": 1.5, "norm_type": data.draw(st.sampled_from([1, 2.0, torch.inf]))}
    return views[data.draw(st.integers(0, 2))].requires_grad_(), options


def draw_gradient_options(data):
    return {name: data.draw(st.booleans()) for name in ("scale_grad_by_freq", "sparse")}


@pytest.mark.filterwarnings("ignore:weight's last stride")
@hypothesis.given(data=st.data())
def test_embedding_matches_pytorch(device, data):
    weight, options = draw_table(data, device)
    shape = data.draw(st.lists(st.integers(0, 5), max_size=3))
    ids = torch.randint(len(weight), shape, dtype=data.draw(INDEX_DTYPES)).to(device)
    ids = ids.transpose(0, -1) if data.draw(st.booleans()) else ids
    compare("embedding", weight, ids, **options, **draw_gradient_options(data))


@pytest.mark.filterwarnings("ignore:weight's last stride")
@hypothesis.given(data=st.data())
def test_embedding_bag_matches_pytorch(device, data):
    weight, options = draw_table(data, device)
    options["mode"] = data.draw(st.sampled_from(["sum", "mean", "max"]))
    if options["mode"] != "max":
        options |= draw_gradient_options(data)
    lengths = data.draw(st.lists(st.sampled_from([0, 1, 2, 5, 40]), min_size=1, max_size=5))
    if data.draw(st.booleans()):
        shape = (len(lengths), lengths[0] + 1)
    else:
        shape, last = (sum(lengths),), data.draw(st.booleans())
        offsets = torch.tensor([0, *lengths]).cumsum(0).to(device, data.draw(INDEX_DTYPES))
        options |= {"offsets": offsets if last else offsets[:-1], "include_last_offset": last}
    ids = torch.randint(len(weight), shape, dtype=data.draw(INDEX_DTYPES)).to(device)
    if options["mode"] == "sum" and data.draw(st.booleans()):
        options["per_sample_weights"] = torch.randn(shape).to(weight.detach()).requires_grad_()
    compare("embedding_bag", weight, ids, **options)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("output_dtype", [None, torch.float32])
def test_the_parts_of_a_vocabulary_add_up(device, sparse, output_dtype):
    whole = torch.randn(10, 6).bfloat16()
    ids = torch.tensor([[0, 9, 4], [5, 4, 3]])
    gradient = torch.randn(2, 3, 6).to(output_dtype or whole.dtype)
    twin = widened(whole).requires_grad_()
    expected = torch.nn.functional.embedding(ids, twin, padding_idx=5) * 0.3
    expected.backward(widened(gradient))
    options = {"padding_idx": 5, "sparse": sparse, "scale": 0.3, "output_dtype": output_dtype}
    total = 0
    for start, stop in [(0, 4), (4, 4), (4, 10)]:
        spare = torch.full((2, 6), torch.nan, dtype=whole.dtype)
        part = torch.cat([whole[start:stop], spare]).to(device).requires_grad_()
        output = rowpool.embedding(ids.to(device), part, vocab_range=(start, stop), **options)
        assert output.dtype == gradient.dtype
        output.backward(gradient.to(device))
        assert_rounded(part.grad, torch.cat([twin.grad[start:stop], twin.new_zeros(2, 6)]))
        total = total + output
    assert_rounded(total, expected.detach())
    rowpool.check()


def test_max_norm_keeps_to_the_vocabulary(device):
    weight = torch.full((3, 1), 4.0, device=device)
    rowpool.embedding(torch.tensor([0, 8, 9], device=device), weight, None, 1.0, vocab_range=(7, 9))
    torch.testing.assert_close(weight.cpu(), torch.tensor([[4.0], [1], [4]]))


@pytest.mark.parametrize(
    ("dtype", "options", "error", "message"),
    [
        (torch.float32, {"vocab_range": (2, 7)}, ValueError, "at most weight's 4 rows"),
        (torch.float32, {"vocab_range": (-1, 2)}, ValueError, "vocab_range is"),
        (torch.float32, {"vocab_range": (0, 2), "padding_idx": -1}, ValueError, "padding_idx"),
        (torch.float32, {"output_dtype": torch.int32}, RuntimeError, "output_dtype is Int"),
        (torch.float32, {"output_dtype": torch.float64}, ValueError, "float64 mixes"),
        (torch.int64, {"scale": 2.0}, RuntimeError, "weight is Long"),
    ],
)
def test_bad_options_are_named(device, dtype, options, error, message):
    weight = torch.zeros(4, 2, dtype=dtype, device=device)
    with pytest.raises(error, match=message):
        rowpool.embedding(torch.tensor([1], device=device), weight, **options)


@pytest.mark.parametrize(("mode", "expected"), [("sum", 8), ("mean", 4), ("max", 6)])
def test_ids_past_the_last_offset_are_ignored(device, mode, expected):
    weight = torch.tensor([[2.0], [6], [10]], device=device, requires_grad=True)
    ids, offsets = torch.arange(3, device=device), torch.tensor([0, 2], device=device)
    output = rowpool.embedding_bag(ids, weight, offsets, 7.0, mode=mode, include_last_offset=True)
    output.backward()
    assert (output.item(), weight[2].item(), weight.grad[2].item()) == (expected, 10, 0)


@pytest.mark.parametrize(("dim", "offsets"), [(2, []), (0, [0, 1])])
def test_no_bags_or_no_columns(device, dim, offsets):
    weight = torch.ones(3, dim, device=device, requires_grad=True)
    weights = torch.ones(2, device=device, requires_grad=True)
    ids, offsets = torch.arange(2, device=device), torch.tensor(offsets, device=device).long()
    output = rowpool.embedding_bag(ids, weight, offsets, mode="sum", per_sample_weights=weights)
    assert output.shape == (len(offsets), dim)
    output.sum().backward()
    assert_same((weight.grad, weights.grad), (torch.zeros(3, dim), torch.zeros(2)))


def test_max_norm_changes_only_the_rows_that_are_looked_up(device):
    weight = torch.tensor([[0.0, 7], [3, 4], [0, 2]], device=device, requires_grad=True)
    ids = torch.tensor([[1, 2], [1, 2]], device=device)
    earlier = weight.square().sum()
    output = rowpool.embedding(ids, weight, max_norm=1.0)
    torch.testing.assert_close(output.cpu(), torch.tensor([[0.6, 0.8], [0, 1]]).expand(2, 2, 2))
    assert (ids.tolist(), weight[0].tolist()) == ([[1, 2], [1, 2]], [0, 7])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.backward()


def test_a_row_past_two_to_the_31_elements(device):
    if device == "cuda" and torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB")
    # The CPU never touches the pages between the two rows, and so skips the dense gradient.
    weight = torch.empty(32769, 65536, dtype=torch.float16, device=device)
    weight[0], weight[-1] = 0, 1
    ids = torch.tensor([[0, 32768]], dtype=torch.int32, device=device)
    assert rowpool.embedding(ids, weight)[0, 1].eq(1).all()
    output = rowpool.embedding_bag(ids, weight.requires_grad_(device == "cuda"), mode="max")
    assert output.eq(1).all()
    if output.requires_grad:
        (gradient,) = torch.autograd.grad(output, weight, torch.ones_like(output))
        assert gradient[-1].eq(1).all()
        assert gradient[0].eq(0).all()


def test_jagged_input(device):
    weight = torch.randn(5, 3, device=device)
    ids, offsets = torch.tensor([4, 0, 2], device=device), torch.tensor([0, 1, 3], device=device)
    jagged = torch.nested.nested_tensor_from_jagged(ids, offsets)
    weights = torch.nested.nested_tensor_from_jagged(torch.full((3,), 2.0, device=device), offsets)
    output = rowpool.embedding_bag(jagged, weight, mode="sum", per_sample_weights=weights)
    torch.testing.assert_close(output, 2 * torch.stack([weight[4], weight[0] + weight[2]]))


def test_derivatives_against_finite_differences(device):
    weight = torch.randn(4, 2, dtype=torch.float64, device=device, requires_grad=True)
    weights = torch.randn(2, 2, dtype=torch.float64, device=device, requires_grad=True)
    ids = torch.tensor([[3, 1], [1, 2]], device=device)
    for function in (
        lambda w, _: rowpool.embedding(ids, w, vocab_range=(2, 5), scale=3.0),
        lambda w, _: rowpool.embedding_bag(ids, w),
        lambda w, _: rowpool.embedding_bag(ids, w, mode="max"),
        lambda w, p: rowpool.embedding_bag(ids, w, mode="sum", per_sample_weights=p),
    ):
        assert torch.autograd.gradcheck(function, (weight, weights), fast_mode=True)
    assert torch.autograd.gradgradcheck(
        lambda w: rowpool.embedding(ids, w, 2, vocab_range=(1, 3), scale=3.0), weight
    )


@pytest.mark.parametrize(
    ("function", "options"),
    [(rowpool.embedding_bag, {}), (rowpool.embedding, {"scale_grad_by_freq": True})],
)
def test_double_backward_raises_where_there_is_none(device, function, options):
    weight = torch.randn(4, 2, device=device, requires_grad=True)
    loss = function(torch.tensor([[3, 1]], device=device), weight, **options).square().sum()
    (gradient,) = torch.autograd.grad(loss, weight, create_graph=True)
    with pytest.raises(NotImplementedError, match="no double backward"):
        gradient.sum().backward()


def test_autocast_changes_nothing(device):
    weight = torch.randn(4, 2, device=device, requires_grad=True)
    ids = torch.tensor([[3, 1]], device=device)
    with torch.autocast(device, torch.bfloat16):
        compare("index_select", weight, 0, ids[0])
        compare("embedding", weight, ids)
        compare("embedding_bag", weight, ids)


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_module_trains_as_torchs_does(device, name, sparse):
    options = {"padding_idx": -2, "max_norm": 2.0, "sparse": sparse}
    theirs = getattr(torch.nn, name)(9, 4, **options)
    ours = torch.nn.utils.skip_init(getattr(rowpool.nn, name), 9, 4, device=device, **options)
    ours.load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    batches = torch.randint(9, (3, 5, 2))
    for module in (ours, theirs):
        optimizer = (torch.optim.SparseAdam if sparse else torch.optim.Adam)(module.parameters())
        for ids in batches.to(module.weight.device):
            optimizer.zero_grad()
            module(ids).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), check_device=False)


@pytest.mark.parametrize("kind", [rowpool.nn.Embedding, rowpool.nn.EmbeddingBag])
def test_from_pretrained_and_copies(device, kind):
    rows, ids = torch.randn(5, 3, device=device), torch.tensor([[4], [1]], device=device)
    module = kind.from_pretrained(rows)
    assert type(module) is kind
    assert not module.weight.requires_grad
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert twin._faults.number != module._faults.number
        assert_same(twin(ids).view(2, 3), rows[ids[:, 0]])
    assert kind(5, 3, device="meta")(ids.to("meta")).shape == module(ids).shape
    with pytest.raises(RuntimeError, match="same device"):
        module(ids.to("meta"))
