"""rope and fused_rope. The operators check the tensors, since Python would take too long."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeVar

from torch import SymInt, Tensor

from rowpool._checks import refuse_non_tensors, warn_if_copied
from rowpool._faults import FUNCTION_FAULTS
from rowpool._lookup import mark_changed
from rowpool._rope_ops import FUSED_ROPE, FUSED_ROPE_IN_PLACE, ROPE, ROPE_IN_PLACE, refuse_gradients
from rowpool.rotary import Frequencies, HeadNorm, PagedCache, Ragged

Positions = Tensor | Ragged | None
Angles = Tensor | tuple[Tensor, Tensor] | Frequencies
Offsets = int | tuple[int, int]
_Key = TypeVar("_Key", Tensor, None, Tensor | None)


def _split_ragged(positions: object) -> tuple[Tensor | None, Tensor]:
    if not isinstance(positions, Ragged):
        found = type(positions).__name__
        raise TypeError(f"positions is of type {found}; it must be a tensor, a Ragged or None")
    starts, offsets = positions
    if not (isinstance(starts, Tensor) and (offsets is None or isinstance(offsets, Tensor))):
        refuse_non_tensors(starts=starts, offsets=offsets)
    return offsets, starts


def _split_angles(cos_sin: object) -> tuple[Tensor, Tensor | None, float | None]:
    """The operators' angles, sines and amplitude, from anything but one table."""
    if isinstance(cos_sin, Frequencies):
        turns, amplitude = cos_sin
        if not isinstance(turns, Tensor):
            refuse_non_tensors(turns=turns)
        if amplitude is None:
            raise TypeError("amplitude is None; it must be a number")
        return turns, None, amplitude
    if not isinstance(cos_sin, (tuple, list)) or len(cos_sin) != 2:
        kinds = "a tensor, a (cos, sin) pair or a Frequencies"
        raise TypeError(f"cos_sin is of type {type(cos_sin).__name__}; it must be {kinds}")
    cos, sin = cos_sin
    if not (isinstance(cos, Tensor) and isinstance(sin, Tensor)):
        refuse_non_tensors(cos=cos, sin=sin)
    warn_if_copied(cos, "cos")
    warn_if_copied(sin, "sin")
    return cos, sin, None


def _split_offsets(offsets: Any) -> Sequence[int]:
    pair = offsets if isinstance(offsets, (tuple, list)) else (offsets, offsets)
    if len(pair) != 2 or not all(isinstance(each, (Integral, SymInt)) for each in pair):
        raise ValueError(f"rotary_offset is {offsets}; it must be one integer, or q's and k's")
    return pair


def _unpack(
    q: Tensor, k: Tensor | None, positions: Any, cos_sin: Any, axes: Any, offsets: Any
) -> tuple[bool, tuple[Any, ...]]:
    """Whether one of these requires grad, and the arguments that all the operators start with."""
    if not (isinstance(q, Tensor) and (k is None or isinstance(k, Tensor))):
        refuse_non_tensors(q=q, k=k)
    starts = sines = amplitude = None
    if not (positions is None or isinstance(positions, Tensor)):
        positions, starts = _split_ragged(positions)
    if isinstance(cos_sin, Tensor):
        warn_if_copied(cos_sin, "cos_sin")
    elif cos_sin is not None:
        cos_sin, sines, amplitude = _split_angles(cos_sin)
    q_offset = k_offset = offsets
    if type(offsets) is not int:
        q_offset, k_offset = _split_offsets(offsets)
    if not (axes is None or isinstance(axes, (tuple, list))):
        raise TypeError(f"axes is of type {type(axes).__name__}; it must be a tuple of ints")
    return (
        q.requires_grad
        or (cos_sin is not None and cos_sin.requires_grad)
        or (k is not None and k.requires_grad)
        or (sines is not None and sines.requires_grad)
    ), (q, k, positions, starts, cos_sin, sines, amplitude, axes, q_offset, k_offset)


def rope(
    q: Tensor,
    k: _Key,
    positions: Positions,
    cos_sin: Angles,
    *,
    interleaved: bool = False,
    inplace: bool = False,
    rotary_offset: Offsets = 0,
    axes: Sequence[int] | None = None,
    inverse: bool = False,
) -> tuple[Tensor, _Key]:
    """Rotates the heads of q and k by their tokens' positions, in one launch.

    Args:
        q: [tokens, heads, dim] or [batch, seq, heads, dim].
        k: The same with its own heads and dim, or None.
        positions: [seq], [1, seq] or [batch, seq]; a `rotary.Ragged`; or None to count from 0.
        cos_sin: [positions, rotary_dim], cosines then sines; a (cos, sin) pair of [positions,
            rotary_dim / 2]; or a `rotary.Frequencies`.
        interleaved: Pairs adjacent elements, as GPT-J does, and not the two halves.
        inplace: Changes and returns q and k themselves. It has no gradient.
        rotary_offset: Where the rotated elements start in a head: one number, or q's and k's.
        axes: For M-RoPE, the axis that each pair follows. `positions` then starts with the axes.
        inverse: Negates the sines.
    """
    requires_grad, arguments = _unpack(q, k, positions, cos_sin, axes, rotary_offset)
    if inplace:
        refuse_gradients("rope with inplace=True", requires_grad)
        ROPE_IN_PLACE.run(FUNCTION_FAULTS, False, *arguments, interleaved, inverse)
        mark_changed(q if k is None else (q, k))
        return q, k
    new_q, new_k = ROPE.run(FUNCTION_FAULTS, requires_grad, *arguments, interleaved, inverse)
    return new_q, k if k is None else new_k


_NO_NORM = HeadNorm(None, None)
_NO_CACHE = PagedCache(None, None)
_FUSED_NAMES = ("v", "q_weight", "k_weight", "slots", "cache.k", "cache.v", "k_scale", "v_scale")


def fused_rope(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    positions: Positions,
    cos_sin: Angles | None,
    *,
    norm: HeadNorm | None = None,
    cache: PagedCache | None = None,
    slots: Tensor | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    rotary_offset: Offsets = 0,
    axes: Sequence[int] | None = None,
    return_k: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """For inference, in one launch: normalizes q and k, rotates them, and caches k and v.

    The arguments that `rope` has mean the same here. With `positions` and `cos_sin` both None,
    nothing is rotated.

    Args:
        v: Like k, with its own heads and dim. It is only copied to `cache.v`.
        norm: The RMS norm of each head.
        cache: Where k and v go.
        slots: Each token's slot in the cache. A token with a negative one is not cached.
        return_k: If False, the rotated k goes to the cache alone, and None is returned for it.
    """
    requires_grad, arguments = _unpack(q, k, positions, cos_sin, axes, rotary_offset)
    norm = _NO_NORM if norm is None else norm
    cache = _NO_CACHE if cache is None else cache
    if not isinstance(norm, HeadNorm):
        raise TypeError(f"norm is of type {type(norm).__name__}; it must be a HeadNorm")
    if not isinstance(norm.eps, (float, int)):
        raise TypeError(f"norm.eps is {norm.eps!r}; it must be a number")
    if not isinstance(cache, PagedCache):
        raise TypeError(f"cache is of type {type(cache).__name__}; it must be a PagedCache")
    tensors = (v, norm.q_weight, norm.k_weight, slots, *cache)
    for index, tensor in enumerate(tensors):
        if isinstance(tensor, Tensor):
            requires_grad = requires_grad or tensor.requires_grad
        elif tensor is not None:
            refuse_non_tensors(**{_FUSED_NAMES[index]: tensor})
    refuse_gradients("fused_rope", requires_grad)

    arguments = (*arguments, interleaved, return_k, v, *norm, slots, *cache)
    changed = [cache.k, cache.v]
    if inplace:
        FUSED_ROPE_IN_PLACE.run(FUNCTION_FAULTS, False, *arguments)
        new_q, new_k = q, k
        changed += [q, k] if return_k else [q]
    else:
        new_q, new_k = FUSED_ROPE.run(FUNCTION_FAULTS, False, *arguments)
    mark_changed([tensor for tensor in changed if tensor is not None])
    return new_q, new_k if return_k and k is not None else None
