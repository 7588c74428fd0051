"""Keeps compiled code from writing to the wrong place when an operator writes through a view.

The compiler takes such a view apart, and rebuilds it from its base and its storage offset. It can
get that offset wrong in two ways, and it misreads one of two inputs that share a storage, all
silently.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from rowpool._internals import functional_mode, teach_inductor_offsets, traced_base, traced_storage


def _place(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _refuse(name: str, cause: str) -> NoReturn:
    raise NotImplementedError(
        f"compiled code cannot write to {name}, which {cause}; "
        "pass in the whole tensor, and take its slices inside the compiled code"
    )


def _protect(view: Tensor, name: str) -> Tensor:
    """Returns its base."""
    base: Tensor | None = traced_base(view)
    if base is None:
        return view
    # The view's offset includes its base's, and would be added to the base's address.
    if base.storage_offset() != 0 and _place(view) != _place(base):
        _refuse(name, f"is a view of an input that starts at element {base.storage_offset()}")
    if isinstance(view.storage_offset(), torch.SymInt):
        teach_inductor_offsets()  # Or it takes an offset that follows a dynamic size for 0.
    return base


def _functionalize(mode: Any, operator: Any, types: Any, given: Any, keywords: Any) -> Any:
    bases: dict[object, Tensor] = {}
    for argument, value in zip(operator._schema.arguments, given, strict=False):
        if argument.is_write and isinstance(value, Tensor):
            name = f"{argument.name} of {operator.name()}"
            base = _protect(value, name)
            # Inductor would copy the second, from past its end.
            if bases.setdefault(traced_storage(base), base) is not base:
                _refuse(name, "shares its storage with another input that is written")
    return mode.__torch_dispatch__(operator, types, given, keywords)


def protect_written_views(operator: Any) -> None:
    if operator._schema.is_mutable and isinstance(functional_mode, type):
        torch.library.register_torch_dispatch(operator, functional_mode, _functionalize)
