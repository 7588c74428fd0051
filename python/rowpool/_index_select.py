"""index_select."""

import warnings
from typing import Any

import torch
from torch import Tensor

from rowpool._checks import check_devices, refuse_non_tensors
from rowpool._faults import FUNCTION_FAULTS, UNRECORDED
from rowpool._lookup import Lookup, differentiable, mark_changed, without_autograd


def _resized(tensor: Tensor, dim: int, length: int) -> list[int]:
    rank = max(tensor.dim(), 1)
    if not -rank <= dim < rank:
        limits = f"from {-rank} to {rank - 1}"
        raise IndexError(f"Dimension out of range: dim is {dim}; it must be {limits}")
    shape = list(tensor.shape)
    if shape:
        shape[dim] = length
    return shape


def _selected_shape(source: Tensor, dim: int, index: Tensor) -> list[int]:
    if index.dim() > 1:
        raise IndexError(f"index has shape {list(index.shape)}; it must be 0-d or 1-D")
    return _resized(source, dim, index.numel())


def fake_selection(source: Tensor, dim: int, index: Tensor) -> Tensor:
    check_devices(source, index)
    return source.new_empty(_selected_shape(source, dim, index))


def _fake_selection_into(source: Tensor, _dim: int, index: Tensor, out: Tensor) -> None:
    check_devices(source, index, out)


def _fake_gradient(gradient: Tensor, dim: int, _index: Tensor, rows: int) -> Tensor:
    return gradient.new_empty(_resized(gradient, dim, rows))


def selection_gradient(gradient: Tensor, dim: int, index: Tensor, rows: int) -> Tensor:
    return differentiable(
        lambda: _GRADIENT(gradient, dim, index, rows),
        lambda outer: _SELECT.traced(UNRECORDED, False, outer, dim, index),
        gradient,
    )


def _save(ctx: Any, _output: Tensor, source: Tensor, dim: int, index: Tensor) -> None:
    ctx.save_for_backward(index)
    ctx.dim = dim
    ctx.rows = source.size(dim) if source.dim() else 1


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor]:
    return (selection_gradient(gradient, ctx.dim, ctx.saved_tensors[0], ctx.rows),)


_SELECT = Lookup("index_select", fake_selection, _save, _backward)
_SELECT_INTO = Lookup("index_select_into", _fake_selection_into)
_GRADIENT = without_autograd(torch.ops.rowpool._index_select_backward.default, _fake_gradient)


def _select_into(source: Tensor, dim: int, index: Tensor, out: Tensor) -> Tensor:
    if not isinstance(out, Tensor):
        refuse_non_tensors(out=out)
    if (source.requires_grad or out.requires_grad) and torch.is_grad_enabled():
        raise RuntimeError("out= does not support automatic differentiation, but needs grad here")
    if out.dtype != source.dtype:
        raise RuntimeError(f"out is {out.dtype}; it must be {source.dtype}, as input is")
    if out is source or out is index:
        raise RuntimeError("unsupported operation: out is also an input")
    shape = _selected_shape(source, dim, index)
    if list(out.shape) != shape:
        check_devices(source, index, out)
        if out.numel() != 0:
            if any(size > 1 and out.stride(axis) == 0 for axis, size in enumerate(out.shape)):
                raise RuntimeError("unsupported operation: elements of out share their memory")
            message = f"An output with one or more elements was resized: out is now {shape}"
            warnings.warn(message, stacklevel=3)
        out.resize_(shape)
    if not torch.compiler.is_compiling() and (out.is_conj() or out.is_neg()):
        # The dispatcher resolves these bits only for what an operator reads or returns.
        return out.copy_(index_select(source, dim, index))
    _SELECT_INTO.run(FUNCTION_FAULTS, False, source, dim, index, out)
    mark_changed(out)
    return out


def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.index_select`: the slices of `input` along `dim` that `index` names."""
    if not (isinstance(input, Tensor) and isinstance(index, Tensor)):
        refuse_non_tensors(input=input, index=index)
    if out is not None:
        return _select_into(input, dim, index, out)
    output: Tensor = _SELECT.run(FUNCTION_FAULTS, input.requires_grad, input, dim, index)
    return output
