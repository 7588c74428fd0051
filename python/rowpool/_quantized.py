"""One table of packed rows: making it, wrapping it, reading it back and changing it."""

import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowpool import _formats
from rowpool._capture import is_capturing
from rowpool._checks import FLOAT_DTYPES, INDEX_DTYPES, Device, check_dtype, check_tensor
from rowpool._faults import FUNCTION_FAULTS, BadIndexError, FaultRecord, raise_as_torch_does
from rowpool._gpu import gpu_module, is_gpu
from rowpool._huge_pages import allocate
from rowpool._numbers import integer
from rowpool._quantized_ops import DEQUANTIZE, QUANTIZE

_CHUNK_BYTES = 2**24  # The most that crosses between devices at once.
_BAD_ROW = re.compile(r"row (\d+) of the values (.*)")


class QuantizedRows:
    """A table whose rows are the bytes of `data`, which is used in place.

    Args:
        data: uint8 `[rows, bytes]`. Rows may be padded, except in the "_back" formats.
        format: "float32", "float16", "bfloat16", "float8" or one such as "float8_e5b15"; "int8",
            "int4" or "int2", with FBGEMM's scale and bias in front; or "int8_back", "int4_back"
            or "int2_back", as PyTorch's prepack operators give.
        dim: The elements in a row. Only the "_back" formats can tell it from `data`.
    """

    def __init__(self, data: Tensor, format: str, dim: int | None = None) -> None:
        code = _formats.format_code(format)
        check_tensor(data, "data", (torch.uint8,))
        if data.dim() != 2:
            raise ValueError(f"data has shape {list(data.shape)}; it must be [rows, bytes]")
        width = data.size(1)
        ends_in_scales = format.endswith("_back")
        if dim is None and not ends_in_scales:
            raise TypeError(f"dim is missing; {format!r} rows need it, since they may be padded")
        dim = max(_formats.dim_filling(code, width), 1) if dim is None else integer(dim, "dim")
        if dim < 1:
            raise ValueError(f"dim is {dim}; it must be at least 1")
        needed = _formats.row_bytes(code, dim)
        if width < needed or (ends_in_scales and width != needed):
            raise ValueError(
                f"data has rows of {width} bytes, but {format!r} rows of dim {dim} have {needed}"
            )
        self._data = data
        self._code = code
        self._dim = dim

    @property
    def data(self) -> Tensor:
        return self._data

    @property
    def format(self) -> str:
        return _formats.format_name(*_formats.split_code(self._code))

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def shape(self) -> tuple[int, int]:
        """`(rows, dim)`."""
        return self._data.size(0), self._dim

    @property
    def device(self) -> torch.device:
        return self._data.device

    @property
    def row_bytes(self) -> int:
        """Of a row with its scale and bias, and without padding."""
        return _formats.row_bytes(self._code, self._dim)

    def to(self, device: Device) -> "QuantizedRows":
        return QuantizedRows(self._data.to(device=device), self.format, self._dim)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """A new `[rows, dim]` tensor of the values that lookups read."""
        check_dtype(dtype, "dtype", FLOAT_DTYPES)
        try:
            values: Tensor = DEQUANTIZE(self._data, self._code, self._dim, dtype)
        except MemoryError as error:
            raise_as_torch_does(error)
        return values

    def replace_rows(self, ids: Tensor, values: Tensor, *, recipe: str = "default") -> None:
        """Quantizes `values[i]` into row `ids[i]`, in place. Of equal ids, the last counts."""
        replace_rows(FUNCTION_FAULTS, self, ids, values, recipe)

    def __reduce__(self) -> tuple[Any, ...]:
        """Files hold the public arguments, so that the attributes may change."""
        return type(self), (self._data, self.format, self._dim)

    def __repr__(self) -> str:
        return f"QuantizedRows(shape={self.shape}, format={self.format!r}, device='{self.device}')"


def quantize(
    values: Tensor,
    format: str,
    *,
    recipe: str = "default",
    row_alignment: int = 1,
    device: Device = None,
) -> QuantizedRows:
    """Packs `[rows, dim]` values, and raises ValueError if a row cannot be stored.

    Args:
        format: As for `QuantizedRows`.
        recipe: "round_last" gives "int8" rows the bytes of FBGEMM's `quantize_embs`.
        row_alignment: Rows start a multiple of so many bytes apart. 16 is fastest on a GPU.
        device: That of the result; by default that of `values`.
    """
    return quantize_table(values, "values", format, recipe, row_alignment, device)


def quantize_table(
    values: Tensor, name: str, format: str, recipe: str, row_alignment: int, device: Device
) -> QuantizedRows:
    code = _formats.format_code(format)
    _formats.check_alignment(row_alignment, "row_alignment")
    count, dim = shape_of_values(values, name)
    width = _formats.row_bytes(code, dim)
    stride = _formats.align(width, row_alignment, code)
    device = values.device if device is None else device
    data = allocate((count, stride), torch.uint8, device)
    data[:, width:].zero_()
    rows = QuantizedRows(data[:, :width] if format.endswith("_back") else data, format, dim)
    fill_rows(rows, values, recipe, name)
    return rows


def shape_of_values(values: Tensor, name: str) -> tuple[int, int]:
    check_tensor(values, name, FLOAT_DTYPES)
    if values.dim() != 2:
        raise ValueError(f"{name} has shape {list(values.shape)}; it must be [rows, dim]")
    return values.size(0), values.size(1)


def _chunks(rows: Tensor) -> Iterator[slice]:
    step = max(_CHUNK_BYTES // (rows.size(1) * rows.element_size()), 1)
    return (slice(first, first + step) for first in range(0, rows.size(0), step))


def make_staging(sources: Sequence[Tensor], device: torch.device) -> Tensor | None:
    """With it, `copy_rows` of these packed rows to `device` allocates nothing there."""
    if not is_gpu(device) or all(is_gpu(rows.device) for rows in sources):
        return None
    size = max(min(rows.nbytes, max(_CHUNK_BYTES, rows.size(1))) for rows in sources)
    return torch.empty(size, dtype=torch.uint8, device=device)


def copy_rows(target: Tensor, source: Tensor, staging: Tensor | None = None) -> Tensor:
    """Between devices, `copy_` would first make the whole of a padded table contiguous."""
    if not target.is_meta:
        for chunk in _chunks(target):
            part = source[chunk]
            if staging is not None:
                part = staging[: part.numel()].view(part.shape).copy_(part)
            target[chunk].copy_(part)
    return target


class _Waiting(threading.local):
    """Each thread's record for the calls that wait for their faults."""

    def __init__(self) -> None:
        self.faults = FaultRecord(raises=False)


_waiting = _Waiting()


def fill_rows(rows: QuantizedRows, values: Tensor, recipe: str, name: str) -> None:
    """Quantizes all the rows, and waits to raise a bad one unless a graph is being recorded."""
    data, values = rows.data, values.detach()
    options = (_formats.recipe_code(recipe, rows.format), None, None)
    if data.is_meta:
        return
    on_gpu = is_gpu(data.device)
    if is_compiling() or (on_gpu and is_capturing()):
        record = FUNCTION_FAULTS.traced_number()
        QUANTIZE(record, data, rows._code, rows.dim, values.to(data.device), *options)
        return
    faults = _waiting.faults
    in_one_launch = on_gpu and values.device == data.device
    for chunk in [slice(0, None)] if in_one_launch else _chunks(values):
        message = ""
        try:
            arguments = (faults.number, data[chunk], rows._code, rows.dim)
            QUANTIZE(*arguments, values[chunk].to(data.device), *options)
        except MemoryError as error:
            raise_as_torch_does(error)
        except (ValueError, RuntimeError) as error:  # Not every PyTorch keeps the type.
            if not _BAD_ROW.search(message := str(error)):
                raise
        if on_gpu:
            gpu_module().current_stream(data.device).synchronize()
            _, message = faults.take()
        if found := _BAD_ROW.search(message):
            raise ValueError(f"row {chunk.start + int(found[1])} of {name} {found[2]}")


def replace_rows(
    faults: FaultRecord,
    rows: QuantizedRows,
    ids: Tensor,
    values: Tensor,
    recipe: str,
    remapping: Tensor | None = None,
    table: int = 0,
) -> None:
    check_tensor(ids, "ids", INDEX_DTYPES)
    shape_of_values(values, "values")
    target = (faults.traced_number(), rows.data, rows._code, rows.dim)
    source = (values.detach(), _formats.recipe_code(recipe, rows.format), ids, remapping)
    if is_compiling():
        QUANTIZE(*target, *source)
        return
    # The operator sees one table, and so does not know its number.
    try:
        QUANTIZE(*target, *source)
    except IndexError as error:
        raise BadIndexError(str(error).replace("table 0", f"table {table}")) from None
    except MemoryError as error:
        raise_as_torch_does(error)
    except (ValueError, RuntimeError) as error:
        if found := _BAD_ROW.search(str(error)):
            raise ValueError(f"row {found[1]} of the values for table {table} {found[2]}") from None
        raise
