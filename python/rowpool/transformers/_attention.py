"""An attention class that runs its parent's own forward, but rotates with Rowpool."""

import functools
from types import CellType, FunctionType
from typing import Any

from torch import Tensor

import rowpool
from rowpool.rotary import Frequencies

STOCK_ROTATION = "apply_rotary_pos_emb"


def rotate(
    q: Tensor, k: Tensor, positions: Tensor, frequencies: Frequencies, _position_ids: Any = None
) -> tuple[Tensor, Tensor]:
    """Gets positions and frequencies where the stock function gets cosines and sines."""
    q, k = rowpool.rope(q.transpose(1, 2), k.transpose(1, 2), positions, frequencies)
    return q.transpose(1, 2), k.transpose(1, 2)


def _holds(cell: CellType, value: object) -> bool:
    return cell.cell_contents is value


def _rebound(function: Any) -> FunctionType:
    """A copy of `function`, and of the decorators around it, that calls `rotate`."""
    if not isinstance(function, FunctionType):
        raise NotImplementedError(f"its attention's forward is a {type(function).__name__}")
    scope, cells = function.__globals__, function.__closure__ or ()
    inner = getattr(function, "__wrapped__", None)
    if inner is not None and any(_holds(cell, inner) for cell in cells):
        inner_copy = _rebound(inner)
        cells = tuple(CellType(inner_copy) if _holds(cell, inner) else cell for cell in cells)
    elif STOCK_ROTATION in function.__code__.co_names:
        scope = scope | {STOCK_ROTATION: rotate}
        del scope["__name__"]  # Or torch.compile would read the globals of the module so named.
    else:
        raise NotImplementedError(f"{function.__qualname__} does not call {STOCK_ROTATION}")
    # torch.compile keeps its graphs on the code object, so the stock function's is not shared.
    copy = FunctionType(function.__code__.replace(), scope, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(copy, function)
    if inner is None:
        del copy.__wrapped__  # type: ignore[attr-defined]
    else:
        copy.__wrapped__ = inner_copy  # type: ignore[attr-defined]
    return copy


class PatchedAttention:
    stock_class: type

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        # Pickle cannot find a class that was made at run time.
        return _new_attention, (self.stock_class,), self.__getstate__()


@functools.cache
def _subclass(stock: type, forward: Any) -> type:
    members = {"forward": _rebound(forward), "stock_class": stock, "__module__": __name__}
    # The name stays, since device maps and wrapping policies pick modules by it.
    return type(stock.__name__, (PatchedAttention, stock), members)


def patched_class(stock: Any) -> type:
    return _subclass(stock, stock.forward)


def _new_attention(stock: type) -> object:
    return object.__new__(patched_class(stock))
