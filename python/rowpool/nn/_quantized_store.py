"""The rows and the remappings of `QuantizedTables`: their views, moves and checkpoints."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import torch
from torch import Tensor

from rowpool import _formats
from rowpool._checks import Device, check_dtype, check_runnable, check_table
from rowpool._huge_pages import allocate, in_huge_pages
from rowpool._layout import PackedLayout
from rowpool._quantized import (
    QuantizedRows,
    copy_rows,
    make_staging,
)
from rowpool.nn import _quantized_checkpoint
from rowpool.nn._host_tables import HostTables
from rowpool.nn._quantized_checkpoint import OUTPUT_DTYPES, Header, State
from rowpool.nn._remappings import Remappings, join_remappings
from rowpool.nn._table_module import TableModule, emptied_on


def _remapping_device(device: torch.device) -> torch.device:
    """A meta module keeps its remappings' values, for `to_empty` to restore."""
    return torch.device("cpu") if device.type == "meta" else device


class QuantizedStore(TableModule):
    format_version = _quantized_checkpoint.FORMAT_VERSION
    _layout: PackedLayout
    _remapping: Tensor | None

    def __init__(
        self, layout: PackedLayout, output_dtype: torch.dtype, alignment: int, device: torch.device
    ) -> None:
        super().__init__()
        self._set_layout(layout)
        check_runnable(self._layout_text, torch.uint8, device)
        self.output_dtype = output_dtype
        size, host_size = (end + -end % alignment for end in map(layout.storage_end, (False, True)))
        storage = allocate((size,), torch.uint8, device).zero_()
        self._host = None
        if layout.host:
            self._host = HostTables(self._layout_text, storage.new_empty(0), {"storage": host_size})
            self._flat(on_host=True).zero_()
        self.register_buffer("_storage", storage, persistent=False)  # See _save_to_state_dict.
        self.register_buffer("_remapping", None, persistent=False)

    @property
    def formats(self) -> tuple[str, ...]:
        return tuple(table.format for table in self._layout.tables)

    @property
    def remapping_sizes(self) -> tuple[int, ...]:
        """The length of each table's remapping, or 0."""
        return tuple(table.remapping_size for table in self._layout.tables)

    @property
    def output_dtype(self) -> torch.dtype:
        return self._output_dtype

    @output_dtype.setter
    def output_dtype(self, dtype: torch.dtype) -> None:
        check_dtype(dtype, "output_dtype", tuple(OUTPUT_DTYPES))
        self._output_dtype = dtype

    @property
    def output_dim(self) -> int:
        """The output's columns. In a uint8 output, each result has 8 more."""
        return self._layout.output_columns(int8=self._output_dtype == torch.uint8)

    @property
    def storage(self) -> Tensor:
        """A live view of the bytes of the device's tables."""
        return self._storage.detach()

    @property
    def nbytes(self) -> int:
        """The memory that the rows, their padding and the remappings take, on the host too."""
        own = sum(buffer.nbytes for buffer in self.buffers(recurse=False))
        return own + self._flat(on_host=True).nbytes

    def padded_rows(self, table: int) -> Tensor:
        """A live, contiguous view of one table's bytes, a row and its padding to a line.

        For a cached table, see `flush`.
        """
        table = check_table(table, self._layout)
        self._uncache(table)
        found, flat = self._layout.tables[table], self._flat(table in self._layout.host)
        return flat[found.start : found.end].view(found.rows, found.row_stride)

    def rows(self, table: int) -> QuantizedRows:
        """A live view of one table, without the padding."""
        found = self._layout.tables[check_table(table, self._layout)]
        width = _formats.row_bytes(found.code, found.dim)
        return QuantizedRows(self.padded_rows(table)[:, :width], found.format, found.dim)

    def dequantize(self, table: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """A new `[rows, dim]` tensor of one table's values."""
        return self.rows(table).dequantize(dtype)

    def remapping(self, table: int) -> Tensor | None:
        """A live int32 view of one table's remapping, if it has one."""
        found = self._layout.tables[check_table(table, self._layout)]
        if self._remapping is None or found.remapping_size == 0:
            return None
        return self._remapping.narrow(0, found.remapping_start, found.remapping_size)

    def set_remappings(self, remappings: Remappings) -> None:
        """Takes None or a vector for each table: the row of each id, or -1 if it is pruned.

        If no length changes, they are written in place, so captured graphs follow them.
        """
        device = _remapping_device(self._storage.device)
        self._use_remappings(*join_remappings(remappings, self._layout, device, "remappings[{}]"))

    def _flat(self, on_host: bool) -> Tensor:
        """The bytes of the tables that lie there."""
        if not on_host:
            return self._storage
        host = self._host
        return self._storage.new_empty(0) if host is None else host.buffers["storage"].on_device

    def _cleared_rows(self, table: int) -> QuantizedRows:
        """Zeros a table and the gap after it, so that padding never holds stale memory."""
        tables, host = self._layout.tables, self._layout.host
        later = (k for k in range(table + 1, len(tables)) if (k in host) == (table in host))
        end = next((tables[k].start for k in later), None)
        self._flat(table in host)[tables[table].start : end].zero_()
        return self.rows(table)

    def _use_remappings(self, sizes: list[int], joined: Tensor | None) -> None:
        layout, current = self._layout.with_remappings(sizes), self._remapping
        self.flush(evict=True)  # What was prefetched may no longer be what a batch needs.
        if layout == self._layout and not (joined is None or current is None):
            current.copy_(joined)
            return
        self._set_layout(layout)
        self._remapping = joined

    def _materialize(self, device: Device, *, zeros: bool = False) -> None:
        self._move(emptied_on(device), False)
        for on_host in (False, True) if zeros else ():
            self._flat(on_host).zero_()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Serves `to`, `half`, `to_empty` and the like. A cast takes only the output."""
        output_dtype = fn(self._storage.new_empty(0, dtype=self._output_dtype)).dtype
        if output_dtype.is_floating_point:  # Other casts come from Module.type, which is refused.
            check_dtype(output_dtype, "output_dtype", tuple(OUTPUT_DTYPES))
        self._move(fn, recurse)
        self._output_dtype = output_dtype
        return self

    def _move(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> None:
        """The remappings keep their values even if `fn` drops them, as `to_empty` does."""
        moved = fn(self._storage.new_empty(0))
        if moved.dtype != torch.uint8 or fn(self._storage.new_empty(0).int()).dtype != torch.int32:
            raise TypeError("Module.type would cast the packed rows; use Module.to")
        check_runnable(self._layout_text, torch.uint8, moved.device)

        def convert(old: Tensor) -> Tensor:
            new = in_huge_pages(fn(old))
            if old is self._remapping and new is not old:
                return old.to(_remapping_device(moved.device))
            return new

        self._convert(fn, convert, recurse)

    def _header(self) -> Header:
        return Header(*(getattr(self, key) for key in Header._fields))

    def _table_paths(self, table: int) -> SimpleNamespace:
        return SimpleNamespace(packed_rows=self.rows(table).data, remapping=self.remapping(table))

    def _checkpoint_tensors(self, live: bool) -> dict[str, Tensor]:
        """Views would not do: they have gaps, and torch.save would store the padding too."""

        def stored(view: Tensor) -> Tensor:
            if live or view.is_meta:
                return view
            copy = torch.empty(view.shape, dtype=view.dtype, device="cpu")
            return copy.copy_(view) if view.is_contiguous() else copy_rows(copy, view)

        tables = range(len(self._layout.tables))
        rows = [stored(self.rows(table).data) for table in tables]
        remappings = [None if r is None else stored(r) for r in map(self.remapping, tables)]
        return _quantized_checkpoint.write(State(self._header(), rows, remappings))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        tensors = self._checkpoint_tensors(live=keep_vars)  # The tracers ask, and need no copy.
        destination.update({prefix + key: tensor for key, tensor in tensors.items()})

    def _live_state(self) -> dict[str, Tensor]:
        return self._checkpoint_tensors(live=True)

    def _check_state(self, given: dict[str, Any], prefix: str) -> Callable[[], None]:
        stored = _quantized_checkpoint.read(given, prefix)
        _quantized_checkpoint.check_agrees(stored.header, self._header(), prefix)
        return partial(self._load, stored, prefix)

    def _load(self, stored: State, prefix: str, device: Device = None) -> None:
        """A meta module moves to `device`, or else to the rows. What may fail comes first."""
        if not self._storage.is_meta:
            device = self._storage.device
        device = stored.rows[0].device if device is None else torch.device(device)
        name = prefix + "tables.{}.remapping"
        remappings = join_remappings(
            stored.remappings, self._layout, _remapping_device(device), name
        )
        staging = make_staging(stored.rows, device)
        if self._storage.is_meta:
            self._materialize(device, zeros=True)
        self._use_remappings(*remappings)
        for table, rows in enumerate(stored.rows):
            copy_rows(self.rows(table).data, rows, staging)
