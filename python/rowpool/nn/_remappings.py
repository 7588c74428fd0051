"""Checks the remappings of pruned tables, and joins them into the operators' one array."""

from collections.abc import Iterable

import torch
from torch import Tensor

from rowpool._checks import INDEX_DTYPES, check_tensor
from rowpool._layout import PackedLayout

Remappings = Iterable[Tensor | None] | None


def _check(remapping: Tensor, rows: int, name: str) -> None:
    check_tensor(remapping, name, INDEX_DTYPES)
    if remapping.dim() != 1 or len(remapping) == 0:
        raise ValueError(f"{name} has shape {list(remapping.shape)}; it must be 1-D and not empty")
    if remapping.is_meta:
        raise ValueError(f"{name} is on the meta device, so it has no values")
    last = min(rows, 2**31) - 1
    for value, index in (remapping.min(0), remapping.max(0)):
        if not -1 <= value.item() <= last:
            raise ValueError(
                f"{name}[{index.item()}] is {value.item()}; it must be -1, or a row up to {last}"
            )


def join_remappings(
    remappings: Remappings, layout: PackedLayout, device: torch.device, name: str
) -> tuple[list[int], Tensor | None]:
    """Returns each table's size, and a new array. `name` has `{}` for a table's number."""
    given = [None] * len(layout.tables) if remappings is None else list(remappings)
    if len(given) != len(layout.tables):
        raise ValueError(f"there are {len(given)} remappings, but {len(layout.tables)} tables")
    for index, (remapping, table) in enumerate(zip(given, layout.tables, strict=True)):
        if remapping is not None:
            _check(remapping, table.rows, name.replace("{}", str(index)))
    sizes = [0 if remapping is None else len(remapping) for remapping in given]
    if not any(sizes):
        return sizes, None
    joined = torch.empty(sum(sizes), dtype=torch.int32, device=device)
    for part, remapping in zip(joined.split(sizes), given, strict=True):
        if remapping is not None:
            part.copy_(remapping)
    return sizes, joined
