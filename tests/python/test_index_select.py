"""rowpool.index_select, and FBGEMM's operators of that kind."""

import hypothesis
import hypothesis.strategies as st
import pytest
import torch

import rowpool
from lookup_support import compare
from rowpool.compat import fbgemm
from support import assert_same, peak_bytes

DTYPES = [torch.uint8, torch.float16, torch.float32, torch.float64, torch.complex128]


@st.composite
def layouts(draw, shape):
    """A function that makes a tensor of `shape`, with its axes permuted and gaps in them."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.integers(1, 2)) for _ in shape]

    def make(dtype, device):
        stored = torch.randint(100, [shape[axis] * steps[axis] for axis in order]).to(device, dtype)
        spaced = stored.permute([order.index(axis) for axis in range(len(shape))])
        return spaced[tuple(slice(None, None, step) for step in steps)]

    return make


@hypothesis.given(data=st.data())
def test_any_layout_matches_pytorch(device, data):
    torch.manual_seed(0)
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 9]), min_size=1, max_size=4))
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    dtype = data.draw(st.sampled_from(DTYPES))
    count, step = data.draw(st.integers(0, 12)), data.draw(st.integers(1, 2))
    id_dtype = data.draw(st.sampled_from([torch.int32, torch.int64]))
    index = torch.randint(shape[dim], (count * step,), dtype=id_dtype).to(device)[::step]
    source = data.draw(layouts(shape))(dtype, device)
    expected = torch.index_select(source.cpu(), dim, index.cpu())
    out = data.draw(layouts(expected.shape))(dtype, device)
    assert rowpool.index_select(source, dim, index, out=out) is out
    assert_same(out, expected)
    compare("index_select", source.requires_grad_(dtype != torch.uint8), dim, index)


@pytest.mark.parametrize(
    ("shape", "dim", "ids"),
    [((), 0, 0), ((), -1, [0]), ((3, 2), 1, 1), ((0, 3), 1, [2]), ((3, 0), 0, [1]), ((0,), 0, [])],
)
def test_scalars_and_empty_tensors(device, shape, dim, ids):
    source = torch.randn(shape, device=device, requires_grad=True)
    compare("index_select", source, dim, torch.tensor(ids, dtype=torch.int64, device=device))


@pytest.mark.parametrize(
    "dtype", [torch.float8_e4m3fn, torch.float8_e8m0fnu, torch.uint16, torch.complex32], ids=str
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_rare_types_move_as_bytes(device, dtype):
    stored = torch.randint(256, (5, 8), dtype=torch.uint8).to(device)
    index = torch.tensor([4, 0, 4], device=device)
    for output in (
        rowpool.index_select(stored.view(dtype), 0, index),
        rowpool.embedding(index, stored.view(dtype)),
    ):
        assert output.dtype == dtype
        assert_same(output.view(torch.uint8), stored.cpu()[index.cpu()])


def test_broadcast_inputs_and_indices(device):
    source = torch.randn(5, 1, device=device).expand(2, 5, 3).requires_grad_()
    compare("index_select", source, 1, torch.tensor([3], device=device).expand(4))


def test_three_strides_need_no_copy(device):
    source = torch.empty(64, 1024, 16, device=device).permute(1, 0, 2)[::2, :, 1::3]
    index = torch.tensor([1, 0, 2, 0], device=device)[::2]
    assert peak_bytes(device, lambda: rowpool.index_select(source, 1, index)) < 50_000


def test_conjugate_and_negative_bits(device):
    source = torch.randn(4, 3, dtype=torch.complex64, device=device)
    index = torch.tensor([3, 1], device=device)
    for view in (source.conj(), source.conj().imag):
        expected = view.resolve_conj().resolve_neg().cpu()[index.cpu()]
        assert_same(rowpool.index_select(view, 0, index), expected)
        for out in (torch.empty_like(expected, device=device), torch._neg_view(view[:2].clone())):
            assert_same(rowpool.index_select(view, 0, index, out=out).resolve_neg(), expected)


def test_out_is_resized_and_its_version_moves(device):
    source, index = torch.randn(4, 3, device=device), torch.tensor([3, 1], device=device)
    out = torch.empty(0, device=device)
    assert_same(rowpool.index_select(source, 0, index, out=out), source[index])
    version = out._version
    rowpool.index_select(source, 0, index, out=out)
    assert out._version > version
    with pytest.warns(UserWarning, match="was resized"):
        rowpool.index_select(source, 0, index[:1], out=out)
    assert_same(out, source[3:])


def test_out_may_interleave_with_the_input_but_not_be_it(device):
    both, index = torch.randn(2, 6, device=device), torch.tensor([1, 0], device=device)
    expected = both[:, ::2].flip(0)
    rowpool.index_select(both[:, ::2], 0, index, out=both[:, 1::2])
    assert_same(both[:, 1::2], expected)
    with pytest.raises(RuntimeError, match="unsupported operation"):
        rowpool.index_select(both, 0, index[:1], out=both)
    assert both.shape == (2, 6)


def test_every_tile_of_a_long_row_is_written(device):
    source = (10000 * torch.arange(2)[:, None] + torch.arange(5000)).to(device)
    out = torch.full_like(source, -1)
    rowpool.index_select(source, 1, torch.arange(4999, -1, -1, device=device), out=out)
    assert_same(out, source.flip(1))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_first_and_second_derivatives(device, dtype):
    source = torch.randn(2, 3, 2, dtype=dtype, device=device, requires_grad=True)
    index = torch.tensor([2, 0, 2], device=device)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda x: rowpool.index_select(x, 1, index), source, fast_mode=True)


COUNTS, ROWS, COLUMNS = [6, 6, 6], [5, 1, 9], [4, 12, 8]


def members(device, counts=COUNTS):
    tables = [torch.randn(shape).to(device) for shape in zip(ROWS, COLUMNS, strict=True)]
    indices = [torch.randint(rows, (n,)).to(device) for rows, n in zip(ROWS, counts, strict=True)]
    return tables, indices


class Plain:
    """FBGEMM's operators as their documentation states them."""

    @staticmethod
    def index_select_dim0(source, indices, *_):
        return source[indices]

    @staticmethod
    def group_index_select_dim0(sources, indices):
        return [source[ids] for source, ids in zip(sources, indices, strict=True)]

    @staticmethod
    def batch_index_select_dim0(flat, indices, counts, rows, columns, permute):
        shapes = list(zip(rows, columns, strict=True))
        tables = map(torch.Tensor.view, flat.split([r * c for r, c in shapes]), shapes)
        found = Plain.group_index_select_dim0(tables, indices.split(counts))
        return torch.cat(found, 1).flatten() if permute else torch.cat([f.flatten() for f in found])


@pytest.fixture(params=["plain", "fbgemm"])
def peer(request):
    if request.param == "plain":
        return Plain
    pytest.importorskip("fbgemm_gpu")
    return torch.ops.fbgemm


def results_and_gradients(library, case, tables, indices):
    tables = [table.clone().requires_grad_() for table in tables]
    if case == "single":
        outputs = [library.index_select_dim0(tables[0], indices[0], 0, 0, True)]
    elif case == "group":
        outputs = library.group_index_select_dim0(tables, indices)
    else:
        flat, counts = torch.cat([t.flatten() for t in tables]), [len(ids) for ids in indices]
        arguments = (flat, torch.cat(indices), counts, ROWS, COLUMNS, case == "permuted")
        outputs = [library.batch_index_select_dim0(*arguments)]
    sum(output.square().sum() for output in outputs).backward()
    return outputs, [table.grad for table in tables]


@pytest.mark.parametrize("case", ["single", "group", "batch", "permuted"])
def test_fbgemms_operators(device, peer, case):
    tables, indices = members("cpu", [3, 1, 20] if case == "batch" else COUNTS)
    expected = results_and_gradients(peer, case, tables, indices)
    moved = [[tensor.to(device) for tensor in group] for group in (tables, indices)]
    actual = results_and_gradients(fbgemm, case, *moved)
    torch.testing.assert_close(actual, expected, check_device=False)


def test_a_groups_members_may_differ_in_everything(device):
    sources = [
        torch.randn(5, 2, 3, device=device, requires_grad=True),
        torch.arange(7, device=device),
        torch.randn(3, 4, device=device).half().t(),
    ]
    indices = [torch.tensor(ids, device=device) for ids in ([4, 4], [6], [3, 0, 1])]
    indices[1] = indices[1].int()
    outputs = fbgemm.group_index_select_dim0(sources, indices)
    assert_same(outputs, Plain.group_index_select_dim0(sources, indices))
    outputs[0].sum().backward()
    assert sources[0].grad[:, 0, 0].tolist() == [0, 0, 0, 0, 2]
    assert fbgemm.group_index_select_dim0([], []) == []


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (([2], [3, 1], [2, 0], False), "must have as many"),
        (([2], [4], [2], False), "inputs has 6 elements.*describe 8"),
        (([3], [3], [2], False), "indices has 2 elements.*adds up to 3"),
        (([2], [-3], [-2], False), "negative"),
        (([2, 0], [1, 2], [2, 2], True), "to be equal"),
    ],
)
def test_a_batch_that_does_not_add_up_is_refused(device, layout, message):
    flat, indices = torch.zeros(6, device=device), torch.tensor([0, 0], device=device)
    with pytest.raises(RuntimeError, match=message):
        fbgemm.batch_index_select_dim0(flat, indices, *layout)


def test_a_bad_id_names_its_member():
    tables, indices = members("cpu")
    indices[2][4] = 9
    with pytest.raises(IndexError, match="id 9 at position 4 is out of range for table 2"):
        fbgemm.group_index_select_dim0(tables, indices)
