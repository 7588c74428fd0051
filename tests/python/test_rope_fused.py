"""fused_rope: the norm, the caches, and what is refused."""

import pytest
import torch

import rowpool
from rope_support import DTYPES, assert_rotated, exact, normalized, plain_radians, rotated
from rowpool import fused_rope, rotary
from support import assert_same

SLOTS = [5, -1, 0, 11, 6]
LIVE = [0, 2, 3, 4]
UNTOUCHED = 7


def make_cache(device, dtype, heads=2, dim=16, heads_first=False):
    shape = (3, heads, 4, dim) if heads_first else (3, 4, heads, dim)
    pages = torch.full(shape, UNTOUCHED, device=device).to(dtype)
    return pages.transpose(1, 2) if heads_first else pages


def make_call(device, dtype=torch.float32):
    q, k, v = torch.randn(5, 8, 16, device=device, dtype=dtype).split([4, 2, 2], dim=1)
    return {
        "q": q,
        "k": k,
        "v": v,
        "positions": torch.randint(5000, (5,), device=device),
        "cos_sin": rotary.frequencies(16, device=device),
        "norm": rotary.HeadNorm(*torch.randn(2, 16, device=device, dtype=dtype), 0.01),
        "cache": rotary.PagedCache(make_cache(device, dtype), make_cache(device, dtype)),
        "slots": torch.tensor(SLOTS, device=device),
    }


def expected_of(call):
    *weights, eps = call["norm"] or (None, None, 0)
    return [
        rotated(normalized(call[name], weight, eps), call["positions"], plain_radians(16))
        for name, weight in zip("qk", weights, strict=True)
    ]


def filled_with(pages, heads):
    slots = torch.full((12, *pages.shape[2:]), UNTOUCHED, dtype=torch.float64)
    slots[torch.tensor(SLOTS)[LIVE]] = exact(heads)[LIVE]
    return slots.view(pages.shape)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("inplace", "heads_first"), [(False, False), (True, True)])
def test_norm_rotation_and_cache(device, dtype, inplace, heads_first):
    call = make_call(device, dtype)
    caches = [make_cache(device, dtype, heads_first=heads_first) for _ in "kv"]
    (q, k), v = expected_of(call), exact(call["v"])
    results = fused_rope(**call | {"cache": rotary.PagedCache(*caches)}, inplace=inplace)
    assert [results[0] is call["q"], results[1] is call["k"]] == [inplace] * 2
    assert_rotated(results[0], q)
    assert_rotated(results[1], k)
    assert_same(exact(caches[0]), filled_with(caches[0], results[1]))
    assert_same(exact(caches[1]), filled_with(caches[1], v))


@pytest.mark.parametrize("normed", ["", "q", "k", "qk"])
@pytest.mark.parametrize("cached", ["", "k", "v", "kv"])
def test_each_step_can_be_left_out(device, normed, cached):
    call = make_call(device, torch.bfloat16)
    weights = [torch.randn(16, device=device) if name in normed else None for name in "qk"]
    caches = [getattr(call["cache"], name) if name in cached else None for name in "kv"]
    call["norm"] = rotary.HeadNorm(*weights) if normed else None
    call |= {"cache": rotary.PagedCache(*caches)} if cached else {"cache": None, "slots": None}
    q, k = expected_of(call)
    for result, expected in zip(fused_rope(**call), (q, k), strict=True):
        assert_rotated(result, expected)
    for pages, heads in zip(caches, (k, call["v"]), strict=True):
        if pages is not None:
            assert_rotated(pages, filled_with(pages, heads))


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("normed", [False, True])
def test_without_angles_nothing_is_rotated(device, inplace, normed):
    call = make_call(device) | ({} if normed else {"norm": None})
    q, k = expected_of(call | {"positions": torch.zeros(5)})
    results = fused_rope(**call | {"positions": None, "cos_sin": None}, inplace=inplace)
    assert_rotated(results[0], q)
    assert_rotated(results[1], k)
    assert_rotated(call["cache"].k, filled_with(call["cache"].k, k))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("scale", [None, 0.5, [0.25, 2.0]])
def test_an_fp8_cache_holds_values_over_their_scale(device, dtype, scale):
    call = make_call(device)
    call["v"][0, 0, :2] = torch.tensor([1e9, -1e9])
    k_scale = None if scale is None else torch.tensor(scale, device=device)
    v_scale = None if scale is None else k_scale * 4
    caches = make_cache(device, dtype), make_cache(device, dtype, heads_first=True)
    _, k = fused_rope(**call | {"cache": rotary.PagedCache(*caches, k_scale, v_scale)})
    limit = torch.finfo(dtype).max
    for pages, heads, divisor in zip(caches, (k, call["v"]), (k_scale, v_scale), strict=True):
        scaled = heads if divisor is None else heads / divisor.view(-1, 1)
        assert_same(exact(pages), filled_with(pages, scaled.clamp(-limit, limit).to(dtype)))


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("inplace", [False, True])
def test_mla_writes_the_latent_and_k_side_by_side(device, sliced, inplace):
    q = torch.randn(5, 3, 12 + 8, device=device)
    latent, k = torch.randn(5, 1, 24 + 8, device=device).split([24, 8], dim=-1)
    pages = make_cache(device, torch.float32, heads=1, dim=24 + 8)
    positions, before = torch.arange(3, 8, device=device), k.clone()
    expected = rotated(q, positions, plain_radians(8), offset=12, interleaved=True)
    new_k = rotated(k, positions, plain_radians(8), interleaved=True)
    result, missing = fused_rope(
        q[..., 12:] if sliced else q,
        k,
        latent,
        positions,
        rotary.frequencies(8, device=device).table(8),
        cache=rotary.PagedCache(pages[..., 24:], pages[..., :24]),
        slots=torch.tensor(SLOTS, device=device, dtype=torch.int32),
        interleaved=True,
        inplace=inplace,
        rotary_offset=0 if sliced else (12, 0),
        return_k=False,
    )
    assert missing is None
    assert_same(k, before)
    assert_rotated(result, expected[..., 12:] if sliced else expected)
    assert_rotated(pages, filled_with(pages, torch.cat([exact(latent), new_k], dim=-1)))


def test_a_batch_takes_its_slots_flat_or_in_rows(device):
    q, k, v = torch.randn(3, 2, 2, 3, 16, device=device).transpose(2, 3)
    slots = torch.randperm(12, device=device)[::2]
    frequencies = rotary.frequencies(16, device=device)
    for given in (slots, slots.view(2, 3)):
        cache = rotary.PagedCache(*(make_cache(device, torch.float32) for _ in "kv"))
        results = fused_rope(q, k, v, None, frequencies, cache=cache, slots=given)
        assert_same(results, rowpool.rope(q, k, None, frequencies))
        for pages, heads in zip(cache[:2], (results[1], v), strict=True):
            assert_same(pages.flatten(0, 1)[slots], heads.flatten(0, 1))


def test_partial_rotation_of_a_large_batch_of_normalized_heads(device):
    q, k = torch.ones(512, 20, 128, device=device).split([16, 4], dim=1)
    positions = torch.ones(512, device=device, dtype=torch.int64)
    norm = rotary.HeadNorm(*torch.ones(2, 128, device=device))
    results = fused_rope(q, k, None, positions, rotary.frequencies(64, device=device), norm=norm)
    found = torch.cat(results, dim=1)[..., [0, 32, *range(64, 128)]].cpu()
    right = torch.tensor([-0.301169, 1.381773] + [1] * 64)
    torch.testing.assert_close(found, right.expand_as(found), rtol=0, atol=1e-5)


def test_padding_is_not_cached_and_its_position_is_no_fault(device):
    memory = torch.full((2, 4, 1, 2), 7.0, device=device)
    k = torch.tensor([[[1.0, 0]], [[5, 5]]], device=device)
    positions, slots = torch.tensor([[1, 99], [2, -1]], device=device)
    table, cache = (
        rotary.frequencies(2, device=device).table(2),
        rotary.PagedCache(memory[1:], None),
    )
    fused_rope(k, k, None, positions, table, cache=cache, slots=slots)
    rowpool.check()
    assert memory.flatten().tolist() == pytest.approx([7] * 12 + [0.540302, 0.841471, 7, 7], 1e-5)


def test_a_slot_past_the_cache_is_a_fault(device):
    call = make_call(device)
    call["slots"].fill_(-1)[3] = 12
    with pytest.raises(IndexError, match="slot 12 of token 3 is out of range"):
        fused_rope(**call), rowpool.check()
    assert call["cache"].k.eq(UNTOUCHED).all()


@pytest.mark.parametrize("inplace", [False, True])
def test_what_is_written_gets_a_new_version(device, inplace):
    call = make_call(device)
    call |= {name: call[name].clone() for name in "qkv"}
    tensors = [call["q"], call["k"], call["v"], *call["cache"][:2]]
    before = [tensor._version for tensor in tensors]
    fused_rope(**call, inplace=inplace)
    changed = [tensor._version > old for tensor, old in zip(tensors, before, strict=True)]
    assert changed == [inplace, inplace, False, True, True]


@pytest.mark.parametrize("name", ["q", "k", "v", "norm"])
def test_an_input_that_needs_a_gradient_is_refused(device, name):
    call = make_call(device)
    if name == "norm":
        call[name] = call[name]._replace(k_weight=torch.nn.Parameter(call[name].k_weight))
    else:
        call[name] = call[name].clone().requires_grad_()
    with pytest.raises(RuntimeError, match="fused_rope has no gradient"):
        fused_rope(**call)
    with torch.inference_mode():
        assert_rotated(fused_rope(**call)[1], expected_of(call)[1])


def as_fp8(cache, k_scale):
    return cache._replace(k=cache.k.to(torch.float8_e4m3fn), k_scale=k_scale.to(cache.k.device))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("slots", lambda _: None, "cache is given, but slots is None"),
        ("slots", lambda slots: slots[1:], r"slots has shape \[4\]"),
        ("slots", lambda slots: slots.short(), "slots is Short"),
        ("slots", lambda slots: slots.tolist(), "slots is of type list"),
        ("k", lambda _: None, "k is None"),
        ("v", lambda _: None, "v is None"),
        ("v", lambda v: v[1:], r"v has shape \[4, 2, 16\]"),
        ("cos_sin", lambda _: None, "positions must be None too"),
        ("norm", tuple, "norm is of type tuple"),
        ("norm", lambda n: n._replace(eps=-1), "q: norm.epsilon is -1"),
        ("norm", lambda n: n._replace(k_weight=n.k_weight[1:]), r"k_weight has shape \[15\]"),
        ("norm", lambda n: n._replace(q_weight=n.q_weight.half()), "q_weight is Half"),
        ("cache", lambda _: None, "slots is given, but cache is None"),
        ("cache", tuple, "cache is of type tuple"),
        ("cache", lambda c: c._replace(v=c.k), "k: cache.data .* overlaps cache.data .* of v"),
        ("cache", lambda c: c._replace(v=c.v[1:]), "cache.k has 3 pages of 4"),
        ("cache", lambda c: c._replace(k=c.k.transpose(1, 2)), r"be \[pages, page_size, 2, 16\]"),
        ("cache", lambda c: c._replace(k=c.k.mT.contiguous().mT), "last stride of 2"),
        ("cache", lambda c: c._replace(v=c.v.byte()), "cache.v is Byte"),
        ("cache", lambda c: c._replace(v_scale=c.v.sum()), "cache.v is not FP8"),
        ("cache", lambda c: c._replace(k_scale=0.5), "k_scale is of type float"),
        ("cache", lambda c: c._replace(k=None, k_scale=c.v.sum()), "scale is given without"),
        ("cache", lambda c: as_fp8(c, torch.ones(3)), r"k_scale has shape \[3\]"),
        ("cache", lambda c: as_fp8(c, torch.ones(2).half()), "k_scale is Half"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(device, name, change, message):
    call = make_call(device)
    before = call["q"].clone()
    with pytest.raises(TypeError if "of type" in message else ValueError, match=message):
        fused_rope(**call | {name: change(call[name])}, inplace=True)
    assert_same(call["q"], before)
    assert call["cache"].k.eq(UNTOUCHED).all()


def test_k_must_go_somewhere(device):
    with pytest.raises(ValueError, match="return_k is False, but k has no cache"):
        fused_rope(**make_call(device) | {"cache": None, "slots": None}, return_k=False)
