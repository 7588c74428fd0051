"""rope: its results, layouts, gradients and refusals."""

import contextlib
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad

import rowpool
from rope_support import DTYPES, assert_rotated, exact, plain_radians, rotated, turned
from rowpool import _ops, rope, rotary
from support import assert_same, peak_bytes

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def make_inputs(device, dtype=torch.float32):
    q, k = (torch.randn(2, 3, heads, 8, device=device, dtype=dtype) for heads in (4, 2))
    positions = torch.randint(20, (2, 3), device=device)
    return q, k, positions, rotary.frequencies(8, device=device).table(20, dtype)


def laid_out(shape, order, gap, **options):
    """Random, with the axes before the last stored in `order`, and `gap` after each head."""
    stored = torch.randn(*(shape[axis] for axis in order), shape[-1] + gap, **options)
    return stored[..., gap:].movedim(tuple(range(len(order))), tuple(order))


@pytest.mark.parametrize("device", DEVICES)
@given(data=st.data())
def test_any_call_matches_the_formula(device, data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    dtype, pairs, length = draw(*DTYPES), draw(1, 3, 16, 33), draw(0, 1, 5, 9)
    tokens = draw((length,), (1, length), (3, length))
    offsets = (draw(0, 1, 8), draw(0, 3))
    q, k = (
        laid_out(
            (*tokens, draw(1, 2, 5), offset + 2 * pairs + draw(0, 1, 8)),
            data.draw(st.permutations(range(len(tokens) + 1))),
            draw(0, 1),
            device=device,
            dtype=dtype,
        )
        for offset in offsets
    )
    axes = draw(None, tuple(torch.randint(3, (pairs,)).tolist()))
    shape = (*(() if axes is None else (3,)), *draw((length,), (1, length), tokens), 2)
    spread = torch.randint(40, shape, dtype=draw(torch.int32, torch.int64))
    positions = spread[..., 0]
    interleaved, inverse, inplace = (draw(False, True) for _ in range(3))
    frequencies = rotary.frequencies(2 * pairs, device=device)._replace(amplitude=1.25)
    table = frequencies.table(40, torch.promote_types(dtype, torch.float32))
    halves = table.chunk(2, dim=1)
    cos_sin = draw(frequencies, table, halves, [half.clone() for half in halves])

    radians = plain_radians(2 * pairs) * (-1 if inverse else 1)
    options = {"interleaved": interleaved, "axes": axes}
    expected = [
        rotated(heads[None], positions, radians, amplitude=1.25, offset=offset, **options)[0]
        for heads, offset in zip((q, k), offsets, strict=True)
    ]
    before = q.clone(), k.clone()
    options |= {"inplace": inplace, "inverse": inverse, "rotary_offset": offsets}
    results = rope(q, k, spread.to(device)[..., 0], cos_sin, **options)
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == dtype
        assert_rotated(result, wanted)
    if inplace:
        assert results[0] is q
        assert results[1] is k
    else:
        assert_same((q, k), before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_table_of_the_data_s_type_and_no_k(device, dtype):
    q, _, positions, table = make_inputs(device, dtype)
    for inplace in (False, True):
        expected = turned(q, *table[positions].chunk(2, dim=-1))
        result, k = rope(q, None, positions, table, inplace=inplace)
        assert_rotated(result, expected)
        assert k is None


def test_no_positions_count_from_zero_in_each_sequence(device):
    q, k, _, table = make_inputs(device)
    assert_same(rope(q, k, None, table), rope(q, k, torch.arange(3, device=device), table))


def test_ragged_positions_skip_tokens_in_no_sequence(device):
    q = torch.randn(7, 2, 8, device=device, requires_grad=True)
    starts = torch.tensor([1, 3, 3, 6], device=device, dtype=torch.int32)
    ragged = rotary.Ragged(starts, torch.tensor([10, 99, 4], device=device))
    result, _ = rope(q, None, ragged, rotary.frequencies(8, device=device))
    positions = torch.tensor([0, 10, 11, 4, 5, 6, 0])
    assert_rotated(result, rotated(q, positions, plain_radians(8)))
    result.backward(result.detach())
    assert_rotated(q.grad, exact(q))


def test_ragged_sequences_without_offsets_count_from_zero(device):
    q = torch.randn(5, 2, 8, device=device, requires_grad=True)
    ragged = rotary.Ragged(torch.tensor([0, 2, 5], device=device))
    result, _ = rope(q, None, ragged, rotary.frequencies(8, device=device))
    assert_rotated(result, rotated(q, torch.tensor([0, 1, 0, 1, 2]), plain_radians(8)))
    result.backward(result.detach())
    assert_rotated(q.grad, exact(q))


def test_slices_of_wider_heads_rotate_in_place(device):
    heads = torch.full((2, 2, 4), 9.0, device=device)
    heads[..., 2:] = torch.arange(1.0, 9).view(2, 2, 2)
    q, k = heads[..., 2:].split(1, dim=1)
    positions = torch.tensor([1, 2], device=device)
    rope(q, k, positions, rotary.frequencies(2, device=device), inplace=True)
    right = [-1.142640, 1.922076, -1.744977, 4.685622, -7.536519, 2.049606, -10.187407, 3.035907]
    assert heads[..., 2:].flatten().tolist() == pytest.approx(right, abs=1e-5)
    assert heads[..., :2].eq(9).all()


def test_autocast_leaves_the_angles_and_the_types_alone(device):
    q = torch.tensor([[[1.0, 0]], [[1, 0]]], device=device)
    positions = torch.tensor([256, 257], device=device)
    with torch.autocast(device, torch.bfloat16):
        built = rotary.frequencies(2, device=device)
        given = rotary.Frequencies.from_radians(torch.ones(1, device=device))
        for cos_sin, heads in itertools.product(
            (built, given, built.table(258)), (q, q.bfloat16())
        ):
            result, _ = rope(heads, None, positions, cos_sin)
            assert result.dtype == heads.dtype
            right = [-0.039791, -0.999208, 0.819306, -0.573357]
            assert result.flatten().tolist() == pytest.approx(right, abs=4e-3)


def test_computed_angles_are_accurate_far_from_zero(device):
    q, positions = torch.rand(4, 1, 128, device=device), torch.tensor([2**20, 999_983, -77, 0])
    result, _ = rope(q, None, positions.to(device), rotary.frequencies(128, 5e5, device=device))
    assert_rotated(result, rotated(q, positions, plain_radians(128, 5e5)))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_result_keeps_its_input_s_order_without_gaps(device, order):
    q = laid_out((2, 3, 4, 8), order, 2, device=device)
    k = torch.randn(3, 2, 8, device=device).expand(2, -1, -1, -1)
    table = rotary.frequencies(8, device=device).table(3)
    results = rope(q, k, None, table)
    assert results[0].permute(*order, 3).is_contiguous()
    assert results[1].is_contiguous()
    assert_same(results, rope(q.contiguous(), k.contiguous(), None, table))
    traced = rope(
        *(x.new_empty_strided(x.shape, x.stride(), device="meta") for x in (q, k)),
        None,
        table.to("meta"),
    )
    assert [x.stride() for x in traced] == [x.stride() for x in results]


def test_views_are_not_copied(device):
    q, k, _ = torch.randn(2, 12, 64, 32, device=device).transpose(1, 2).split([8, 2, 2], dim=2)
    halves = rotary.frequencies(32, device=device).table(64).chunk(2, dim=1)

    def in_place():
        rope(q, k, None, halves, inplace=True)
        return torch.empty(1, device=device)

    assert peak_bytes(device, in_place) <= 512


def test_a_last_stride_other_than_one_works_through_a_copy_but_not_in_place(device):
    q, k, positions, table = make_inputs(device)
    expected = rope(q, k, positions, table)
    spread = torch.stack([q, q], dim=-1)
    assert_same(rope(spread[..., 0], k.mT.contiguous().mT, positions, table), expected)
    with pytest.raises(ValueError, match="k has a last stride of 2; to change in place"):
        rope(q, spread[..., 0], positions, table, inplace=True)
    assert_same(spread.unbind(-1), (q, q))


def test_a_table_of_any_strides_works(device):
    q, k, positions, table = make_inputs(device)
    cos, sin = table.chunk(2, dim=1)
    as_complex = torch.stack([cos, sin], dim=-1).unbind(-1)
    expected = rope(q, k, positions, table)
    for cos_sin in (table.t().contiguous().t(), as_complex):
        with pytest.warns(UserWarning, match="last stride is not 1"):
            assert_same(rope(q, k, positions, cos_sin), expected)
    assert_same(rope(q, k, positions, (cos, sin.clone())), expected)
    repeated = table[5].expand(20, -1)
    assert_same(rope(q, k, positions, repeated), rope(q, k, positions * 0 + 5, table))


@pytest.mark.parametrize("trained", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("computed", [False, True])
def test_gradients_to_the_second_order(device, trained, computed):
    q, k = (
        torch.randn(2, 1, dim, device=device, dtype=torch.float64, requires_grad=requires_grad)
        for dim, requires_grad in zip((7, 5), trained, strict=True)
    )
    positions = torch.tensor([[3, 1], [0, 6]], device=device)
    frequencies = rotary.frequencies(4, 3.0, rotary.Yarn(4, 16), device=device)
    cos_sin = frequencies if computed else frequencies.table(7, torch.float64).chunk(2, dim=1)

    def call(q, k):
        options = {"interleaved": computed, "inverse": computed, "rotary_offset": (3, 1)}
        return rope(q, k, positions, cos_sin, axes=(1, 0), **options)

    assert tuple(result.requires_grad for result in call(q, k)) == trained
    assert torch.autograd.gradcheck(call, (q, k))
    assert torch.autograd.gradgradcheck(call, (q, k))


def test_backward_saves_no_heads_and_takes_any_gradient(device):
    q, k, positions, table = make_inputs(device)
    results = rope(q.requires_grad_(), k.requires_grad_(), positions, table)
    saved = [tensor for tensor in results[0].grad_fn.saved_tensors if tensor is not None]
    assert [tensor.data_ptr() for tensor in saved] == [positions.data_ptr(), table.data_ptr()]
    for gradient in (
        torch.ones((), device=device).expand_as(k),
        torch.randn(8, device=device).expand_as(k),
        torch.randn(8, 2, 3, 2, device=device).permute(3, 2, 1, 0),
    ):
        found = torch.autograd.grad(results[1], (q, k), gradient, True, allow_unused=True)
        assert found[0] is None
        assert_rotated(found[1], rotated(gradient, positions, -plain_radians(8)))


def test_in_place_is_seen_by_autograd(device):
    q, k, positions, table = make_inputs(device)
    weight = torch.ones((), device=device, requires_grad=True)
    losses = [(weight * heads).sum() for heads in (q, k)]
    rope(q, k, positions, table, inplace=True)
    for loss in losses:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_what_has_no_gradient_is_refused(device):
    q, k, positions, table = make_inputs(device)
    trained, trained_table = k.clone().requires_grad_(), table.clone().requires_grad_()
    for arguments in ((trained, k, positions, table), (q, trained, positions, table)):
        with pytest.raises(RuntimeError, match="inplace=True has no gradient"):
            rope(*arguments, inplace=True)
    assert_same(trained, k)
    for cos_sin in (trained_table, (table[:, :4], trained_table[:, 4:])):
        with pytest.raises(ValueError, match="cos_sin requires grad"):
            rope(q, k, positions, cos_sin)
    for inplace in (False, True):
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match=r"forward.mode"):
            rope(forward_ad.make_dual(q, q), k, positions, table, inplace=inplace)
    with pytest.raises(NotImplementedError, match="functorch"):
        torch.func.grad(lambda q: rope(q, k, positions, table)[0].sum())(q)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_refused_without_gradients(device, mode):
    q, k, positions, table = make_inputs(device)
    expected = rope(q, k, positions, table)
    q.requires_grad_(), table.requires_grad_()
    with mode():
        assert_same(rope(q, k, positions, table), expected)
        assert_same(rope(q, k.clone(), positions, table, inplace=True), expected)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_makes_one_call_for_each_member(device):
    q, k, positions, table = make_inputs(device)
    mapped = torch.vmap(lambda *members: rope(*members, table))(q, k, positions)
    assert_same(mapped, rope(q, k, positions, table))


@contextlib.contextmanager
def raises_a_fault(message):
    with pytest.raises(IndexError, match=message):  # noqa: PT012 - The CPU raises, a GPU records.
        yield
        rowpool.check()


@pytest.mark.parametrize("position", [-1, 20])
def test_a_position_outside_the_table_is_a_fault(device, position):
    q, k, positions, table = make_inputs(device)
    positions[1, 1] = position
    with raises_a_fault(f"position {position} of token 4 is out of range"):
        rope(q, k, positions, table)
    with raises_a_fault("position 2 of token [25] is out of range"):
        rope(q, k, None, table[:2], inplace=True)
    starts = torch.tensor([0, 4], device=device)
    with raises_a_fault("start 4 at position 1 is bad"):
        rope(q[0], k[0], rotary.Ragged(starts, starts[:1]), table)


def test_a_gpu_gives_zeros_and_the_next_call_raises(cuda):
    q, k, positions, table = make_inputs(cuda)
    bad = positions.clone()
    bad[1, 1] = 20
    result, _ = rope(q.requires_grad_(), k, bad, table)
    result.sum().backward()
    assert not result[1, 1].any()
    assert not q.grad[1, 1].any()
    with pytest.raises(IndexError, match=r"earlier rotation.*position 20"):
        rope(q, k, positions, table)
    rowpool.check()


def test_a_recorded_fault_names_the_rotation(monkeypatch):
    monkeypatch.setattr(_ops, "take_faults", lambda _: (1, "any words", 7, 8))
    with pytest.raises(IndexError, match="earlier rotation on the GPU, any words"):
        rowpool.check()


def changed(**changes):
    return lambda given: {name: change(given[name]) for name, change in changes.items()}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (changed(q=lambda q: q[0, 0]), ValueError, r"q has shape \[4, 8\]"),
        (changed(q=torch.Tensor.long), ValueError, "q is Long"),
        (changed(q=lambda _: None), TypeError, "q is of type NoneType"),
        (changed(k=torch.Tensor.tolist), TypeError, "k is of type list"),
        (changed(k=torch.Tensor.half), ValueError, "k is Half; it must be Float"),
        (changed(k=lambda k: k[:1]), ValueError, r"k has shape \[1, 3, 2, 8\]"),
        (changed(k=lambda k: k[..., :6]), ValueError, "k: .* rotary_dim is 8.* dim 6"),
        (changed(k=lambda k: k.to("meta")), RuntimeError, "same device"),
        (changed(positions=torch.Tensor.t), ValueError, r"\[3, 2\].* must be \[3\] or \[2, 3\]"),
        (changed(positions=lambda p: p[0, 0]), ValueError, r"positions has shape \[\]"),
        (changed(positions=lambda p: p.repeat(2, 1)), ValueError, r"has shape \[4, 3\]"),
        (changed(positions=torch.Tensor.float), ValueError, "positions is Float"),
        (changed(positions=torch.Tensor.tolist), TypeError, "positions is of type list"),
        (changed(positions=lambda p: rotary.Ragged(*p)), ValueError, "with ragged positions"),
        (
            changed(q=lambda q: q[0], k=lambda k: k[0], positions=lambda p: rotary.Ragged(*p)),
            ValueError,
            r"starts has shape \[3\] and offsets has shape \[3\]",
        ),
        (changed(cos_sin=lambda _: None), ValueError, "cos_sin is None"),
        (changed(cos_sin=lambda _: 1e4), TypeError, "cos_sin is of type float"),
        (changed(cos_sin=lambda t: t[:, :7]), ValueError, r"cos_sin has shape \[20, 7\]"),
        (changed(cos_sin=lambda t: t[None]), ValueError, r"cos_sin has shape \[1, 20, 8\]"),
        (changed(cos_sin=torch.Tensor.half), ValueError, "cos_sin is Half"),
        (changed(cos_sin=lambda t: (t, None)), TypeError, "sin is of type NoneType"),
        (changed(cos_sin=lambda t: (t[:, :4], t[1:, 4:])), ValueError, r"sin is .*\[19, 4\]"),
        (changed(cos_sin=lambda t: rotary.Frequencies(t[0])), ValueError, "turns is Float"),
        (
            changed(cos_sin=lambda t: rotary.Frequencies(t[0, :4].long(), 0)),
            ValueError,
            "amplitude is 0",
        ),
        (lambda _: {"rotary_offset": -1}, ValueError, "rotary_offset is -1"),
        (lambda _: {"rotary_offset": (0, 1)}, ValueError, "k: rotary_offset is 1"),
        (lambda _: {"rotary_offset": (0, 0, 0)}, ValueError, r"rotary_offset is \(0, 0, 0\)"),
        (lambda _: {"axes": (0, 1)}, ValueError, "axes has 2 entries"),
        (lambda _: {"axes": (0, 1, 256, 0)}, ValueError, r"axes\[2\] is 256"),
        (lambda _: {"axes": (0,) * 4, "positions": None}, ValueError, "axes is given"),
        (lambda given: {"k": given["q"], "inplace": True}, ValueError, "q: .*overlap.* of k"),
        (
            lambda given: {"k": given["k"][:1].expand(2, -1, -1, -1), "inplace": True},
            ValueError,
            "k: .*may overlap itself",
        ),
        (
            lambda given: {"k": given["k"][..., :1].expand(-1, -1, -1, 8), "inplace": True},
            ValueError,
            "k has a last stride of 0",
        ),
    ],
)
def test_bad_arguments_are_refused_before_any_work(device, change, error, message):
    arguments = dict(zip(("q", "k", "positions", "cos_sin"), make_inputs(device), strict=True))
    before = arguments["q"].clone()
    with pytest.raises(error, match=message):
        rope(**arguments | change(arguments))
    assert_same(arguments["q"], before)


@pytest.mark.parametrize("moved", range(4))
def test_mixed_devices_are_refused(cuda, moved):
    arguments = list(make_inputs(cuda))
    arguments[moved] = arguments[moved].cpu()
    with pytest.raises(RuntimeError, match="same device"):
        rope(*arguments)
