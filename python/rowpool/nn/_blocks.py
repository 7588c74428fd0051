"""A batch size for each feature."""

import array
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowpool._capture import is_capturing
from rowpool._checks import INDEX_DTYPES, check_tensor
from rowpool._gpu import is_gpu
from rowpool._numbers import integer

Grid = Sequence[int] | Sequence[Sequence[int]] | Tensor


@dataclass(eq=False)
class Blocks:
    """Where each part of each feature lies in the bags and in a flat output.

    `EmbeddingTables.blocks` makes one. It serves any number of calls.
    """

    _tensor: Tensor  # Each block's first bag, then num_bags, then each block's output offset.
    num_bags: int
    parts: int
    output_size: int | None  # None if only `out` can tell.
    _dims: tuple[int, ...]  # Of the features that it was made for.
    _has_gaps: bool

    @property
    def first_bags(self) -> Tensor:
        """`features * parts + 1` of them, feature by feature."""
        return self._tensor[: self._tensor.numel() // 2 + 1]

    def copy_(self, other: "Blocks") -> Self:
        """Takes other batch sizes in place, so that captured graphs follow them."""
        for name in ("num_bags", "parts", "output_size", "_dims"):
            if (found := getattr(other, name)) != (own := getattr(self, name)):
                raise ValueError(f"the other's {name.lstrip('_')} is {found}; it must be {own}")
        if other._has_gaps and not self._has_gaps:
            raise ValueError("the other may have gaps in its output: give both an output_size")
        self._tensor.copy_(other._tensor)
        return self

    def _new_output(self, dtype: torch.dtype) -> Tensor:
        make = self._tensor.new_zeros if self._has_gaps else self._tensor.new_empty
        return make(self.output_size or 0, dtype=dtype)


def make_blocks(
    dims: tuple[int, ...],
    batch_sizes: Grid,
    output_offsets: Grid | None,
    output_size: int | None,
    device: torch.device,
) -> Blocks:
    sizes = _flatten(batch_sizes, "batch_sizes", len(dims))
    parts = len(sizes) // len(dims)
    first_bags = [0, *itertools.accumulate(sizes)]
    lengths = list(map(operator.mul, sizes, [dim for dim in dims for _ in range(parts)]))
    has_gaps = output_offsets is not None or output_size is not None
    if output_size is not None and (output_size := integer(output_size, "output_size")) < 0:
        raise ValueError(f"output_size is {output_size}; it must be at least 0")

    if isinstance(output_offsets, Tensor) and (is_compiling() or not output_offsets.is_cpu):
        check_tensor(output_offsets, "output_offsets", INDEX_DTYPES)
        shape = list(output_offsets.shape)
        if shape != [len(dims), parts] and (parts != 1 or shape != [len(dims)]):
            raise ValueError(f"output_offsets has shape {shape}; it must be {[len(dims), parts]}")
        tensor = torch.cat([_upload(first_bags, device), output_offsets.flatten().to(device)])
        return Blocks(tensor, first_bags[-1], parts, output_size, dims, has_gaps)

    if output_offsets is None:
        places, end = _part_major(lengths, parts)
    else:
        places = _flatten(output_offsets, "output_offsets", len(dims))
        end = _end_of(places, lengths, parts)
    if output_size is not None and output_size < end:
        raise ValueError(f"output_size is {output_size}, but the blocks end at {end}")
    size = end if output_size is None else output_size
    return Blocks(_upload(first_bags + places, device), first_bags[-1], parts, size, dims, has_gaps)


def check_bags(blocks: object, offsets: object, dims: tuple[int, ...]) -> Blocks:
    if not isinstance(blocks, Blocks):
        raise TypeError(f"blocks is of type {type(blocks).__name__}; make it with tables.blocks()")
    if blocks._dims != dims:
        raise ValueError("blocks was made for tables with other features or dims")
    if isinstance(offsets, Tensor) and offsets.numel() != blocks.num_bags + 1:
        count = offsets.numel()
        raise ValueError(f"offsets has {count} elements, but blocks has {blocks.num_bags} bags")
    return blocks


def check_blocks(
    given: object, out: object, offsets: object, dims: tuple[int, ...], dtype: torch.dtype
) -> None:
    if given is None:
        raise ValueError("out is given, but blocks is not")
    blocks = check_bags(given, offsets, dims)
    if out is None:
        if blocks.output_size is None:
            raise ValueError("output_offsets on a device is not read: give output_size, or out")
        return
    check_tensor(out, "out", (dtype,))
    assert isinstance(out, Tensor)
    if out.dim() != 1 or not out.is_contiguous():
        raise ValueError(f"out has shape {list(out.shape)}; it must be 1-D and contiguous")
    if out.numel() < (blocks.output_size or 0):
        raise ValueError(f"out has {out.numel()} elements, but blocks needs {blocks.output_size}")


def _flatten(grid: Any, name: str, features: int) -> list[int]:
    if isinstance(grid, Tensor) and not grid.is_cpu:
        raise ValueError(f"{name} is on {grid.device}; it must be on the host")
    rows = grid.tolist() if hasattr(grid, "tolist") else grid
    if not isinstance(rows, list | tuple):
        raise TypeError(f"{name} is {grid!r}; it must be [features] or [features][parts]")
    if len(rows) != features:
        raise ValueError(f"{name} has {len(rows)} entries, but there are {features} features")
    if not isinstance(rows[0], list | tuple):
        rows = [rows]
    elif not all(isinstance(row, list | tuple) and 0 < len(row) == len(rows[0]) for row in rows):
        raise ValueError(f"{name} must give each feature the same number of parts, at least 1")
    try:
        values = list(map(operator.index, itertools.chain(*rows)))
    except TypeError:
        raise TypeError(f"{name} must hold integers") from None
    if min(values) < 0:
        raise ValueError(f"{name} holds {min(values)}; it must hold nothing below 0")
    return values


def _part_major(lengths: list[int], parts: int) -> tuple[list[int], int]:
    places, end = [0] * len(lengths), 0
    for part in range(parts):
        *places[part::parts], end = itertools.accumulate([end, *lengths[part::parts]])
    return places, end


def _end_of(places: list[int], lengths: list[int], parts: int) -> int:
    if len(places) != len(lengths):
        raise ValueError(f"output_offsets must have {parts} parts, as batch_sizes has")
    end = 0
    for place, length in sorted(zip(places, lengths, strict=True)):
        if length:
            if place < end:
                raise ValueError(f"output_offsets puts a block at {place}, inside another")
            end = place + length
    return max(end, *places)


def _upload(values: list[int], device: torch.device) -> Tensor:
    if is_compiling():
        return torch.tensor(values, dtype=torch.int64, device=device)
    host = torch.frombuffer(array.array("q", values), dtype=torch.int64)  # Quicker than tensor().
    if not is_gpu(device):
        return host.to(device, copy=True)
    if is_capturing():
        raise RuntimeError("make Blocks before the capture, and change them with Blocks.copy_")
    return host.pin_memory().to(device, non_blocking=True)
