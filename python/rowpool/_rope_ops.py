"""The shapes and the gradient of the RoPE operators."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from rowpool._checks import check_devices
from rowpool._faults import IGNORED_FAULTS
from rowpool._internals import below_autograd
from rowpool._lookup import Lookup, without_autograd


def _empty_in_order_of(tensor: Tensor) -> Tensor:
    """As allocate_in_order_of in rotation.cc."""
    *order, last = range(tensor.dim())
    if not any(tensor.stride(axis) == 0 and tensor.size(axis) > 1 for axis in order):
        order.sort(key=lambda axis: -tensor.stride()[axis])
    layout = [*order, last]
    return torch.empty_permuted(tensor.shape, layout, dtype=tensor.dtype, device=tensor.device)


def _fake_in_place(q: Tensor, *others: Any) -> None:
    check_devices(q, *(other for other in others if isinstance(other, Tensor)))
    if q.dim() not in (3, 4):
        shapes = "[tokens, heads, dim] or [batch, seq, heads, dim]"
        raise ValueError(f"q has shape {list(q.shape)}; it must be {shapes}")


def _fake_rope(q: Tensor, k: Tensor | None, *others: Any) -> tuple[Tensor, Tensor]:
    _fake_in_place(q, k, *others)
    return _empty_in_order_of(q), q.new_empty(0) if k is None else _empty_in_order_of(k)


def _fake_fused(q: Tensor, k: Tensor | None, *others: Any) -> tuple[Tensor, Tensor]:
    return_k = others[9]
    return _fake_rope(q, k if return_k else None, k, *others)


def _fake_table(turns: Tensor, _amplitude: float, rows: int, dtype: torch.dtype) -> Tensor:
    return turns.new_empty((rows, 2 * turns.numel()), dtype=dtype)


def _save(
    ctx: Any,
    outputs: tuple[Tensor, Tensor],
    q: Tensor,
    k: Tensor | None,
    positions: Tensor | None,
    starts: Tensor | None,
    angles: Tensor,
    sines: Tensor | None,
    *options: Any,
) -> None:
    if angles.requires_grad or (sines is not None and sines.requires_grad):
        raise ValueError("cos_sin requires grad, which is not supported; detach it")
    ctx.save_for_backward(positions, starts, angles, sines)
    ctx.options = options
    ctx.set_materialize_grads(False)
    ctx.trained = (q.requires_grad, k is not None and k.requires_grad)
    pairs = zip(outputs, ctx.trained, strict=True)
    ctx.mark_non_differentiable(*(output for output, trained in pairs if not trained))


def _backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    amplitude, axes, q_offset, k_offset, interleaved, inverse = ctx.options

    def turn_back(first: Tensor, second: Tensor | None, first_offset: int) -> Any:
        recorded = first.requires_grad or (second is not None and second.requires_grad)
        options = (amplitude, axes, first_offset, k_offset, interleaved, not inverse)
        return ROPE.run(IGNORED_FAULTS, recorded, first, second, *ctx.saved_tensors, *options)

    pairs = zip(gradients, ctx.trained, strict=True)
    of_q, of_k = (gradient if trained else None for gradient, trained in pairs)
    if of_q is None:
        return None, None if of_k is None else turn_back(of_k, None, k_offset)[0]
    for_q, for_k = turn_back(of_q, of_k, q_offset)
    return for_q, None if of_k is None else for_k


def refuse_gradients(call: str, requires_grad: bool) -> None:
    if requires_grad and torch.is_grad_enabled():
        remedy = "use torch.no_grad(), or rope with inplace=False"
        raise RuntimeError(f"{call} has no gradient, but an input requires grad; {remedy}")
    if forward_ad._current_level >= 0:
        raise NotImplementedError(f"{call} does not support forward-mode autograd")


def _without_gradient(name: str, fake: Any) -> Lookup:
    """An exported program calls the operator itself, and autograd would pass over it in silence."""
    lookup = Lookup(name, fake)

    def refuse_or_run(keys: Any, *arguments: Any) -> Any:
        refuse_gradients(name, any(getattr(given, "requires_grad", False) for given in arguments))
        return lookup.traced.redispatch(keys & below_autograd, *arguments)

    _library.impl(lookup.traced, refuse_or_run, "Autograd", with_keyset=True)
    return lookup


_library = torch.library.Library("rowpool", "FRAGMENT")
ROPE = Lookup("rope", _fake_rope, _save, _backward)
ROPE_IN_PLACE = _without_gradient("rope_in_place", _fake_in_place)
FUSED_ROPE = _without_gradient("fused_rope", _fake_fused)
FUSED_ROPE_IN_PLACE = _without_gradient("fused_rope_in_place", _fake_in_place)
TABLE = without_autograd(torch.ops.rowpool.rope_table.default, _fake_table)
FREQUENCIES = torch.ops.rowpool.rope_frequencies.default
