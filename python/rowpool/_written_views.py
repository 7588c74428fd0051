"""Keeps compiled code from writing to the wrong place when an operator writes through a view.

The compiler takes such a view apart, and rebuilds it from its base and its storage offset. It can
get that offset wrong in two ways, both silently.
"""

from typing import Any

import torch
from torch import Tensor

from rowpool._internals import functional_mode, teach_inductor_offsets, traced_base


def _place(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _protect(view: Tensor, name: str) -> None:
    base = traced_base(view)
    if base is None:
        return
    # The view's offset includes its base's, and would be added to the base's address.
    if base.storage_offset() != 0 and _place(view) != _place(base):
        raise NotImplementedError(
            f"{name} is a view of an input that starts at element {base.storage_offset()} of its "
            "storage, which compiled code cannot write to; take the view outside the compiled code"
        )
    if isinstance(view.storage_offset(), torch.SymInt):
        teach_inductor_offsets()  # Or it takes an offset that follows a dynamic size for 0.


def _functionalize(mode: Any, operator: Any, types: Any, given: Any, keywords: Any) -> Any:
    for argument, value in zip(operator._schema.arguments, given, strict=False):
        if argument.is_write and isinstance(value, Tensor):
            _protect(value, f"{argument.name} of {operator.name()}")
    return mode.__torch_dispatch__(operator, types, given, keywords)


def protect_written_views(operator: Any) -> None:
    if operator._schema.is_mutable and isinstance(functional_mode, type):
        torch.library.register_torch_dispatch(operator, functional_mode, _functionalize)
