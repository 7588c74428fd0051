"""Many tables of packed rows, looked up in one call."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from rowpool import _formats
from rowpool._checks import Device, check_dtype, check_runnable, check_table
from rowpool._faults import FaultRecord
from rowpool._gpu import is_gpu
from rowpool._huge_pages import allocate, in_huge_pages
from rowpool._layout import PackedLayout, Pooling
from rowpool._placement import Placement
from rowpool._quantized import (
    QuantizedRows,
    copy_rows,
    fill_rows,
    quantize_table,
    replace_rows,
    shape_of_values,
)
from rowpool.nn import _checkpoint, _quantized_checkpoint
from rowpool.nn._host_tables import HostTables, WithHostTables
from rowpool.nn._quantized_checkpoint import OUTPUT_DTYPES, Header, State
from rowpool.nn._remappings import Remappings, join_remappings
from rowpool.nn._serving import serve, serve_through
from rowpool.nn._tables import EmbeddingTables

_ON_FAULT = ("raise", "count", "repair")


class QuantizedTables(WithHostTables):
    """Tables of packed rows, for inference. This constructor makes them all zeros.

    Args:
        shapes: `(rows, dim)` of each table.
        formats: One format of `rowpool.QuantizedRows`, or one for each table.
        feature_tables: The table of each feature. By default each table has one feature.
        pooling: How a bag's rows are combined.
        output_dtype: float32, float16 or bfloat16; or uint8, for results in "int8_back" format.
        remappings: As for `set_remappings`.
        row_alignment: Rows start a multiple of so many bytes apart.
        table_alignment: The same for tables.
        on_fault: Whether a bad id or offset on a GPU is raised later, or only counted. "repair"
            makes FBGEMM's repairs and counts them, on the CPU too.
        host_tables: The tables that lie in pinned host memory, or True for all.
        cache_fraction: The share of their rows that a GPU caches. It may be given for each table.
        device: A CPU, GPU or meta device.
    """

    _storage: Tensor
    _remapping: Tensor | None

    def __init__(
        self,
        shapes: Iterable[Sequence[int]],
        formats: str | Iterable[str],
        *,
        feature_tables: Iterable[int] | None = None,
        pooling: Pooling = "sum",
        output_dtype: torch.dtype = torch.float32,
        remappings: Remappings = None,
        row_alignment: int = 16,
        table_alignment: int = 128,
        on_fault: Literal["raise", "count", "repair"] = "raise",
        host_tables: bool | Iterable[int] = False,
        cache_fraction: float | Sequence[float] = 0.0,
        device: Device = None,
    ) -> None:
        super().__init__()
        if on_fault not in _ON_FAULT:
            raise ValueError(f"on_fault is {on_fault!r}; it must be one of {_ON_FAULT}")
        device = torch.get_default_device() if device is None else torch.device(device)
        self._layout: PackedLayout = PackedLayout.pack(
            shapes,
            formats,
            feature_tables,
            pooling,
            row_alignment,
            table_alignment,
            "repair" if on_fault == "repair" else "report",
            Placement(host_tables, cache_fraction),
        )
        self._layout_text = self._layout.encode()
        check_runnable(self._layout_text, torch.uint8, device)
        self.output_dtype = output_dtype
        self._record_in(FaultRecord(raises=on_fault == "raise"))
        ends = map(self._layout.storage_end, (False, True))
        size, host_size = (end + -end % table_alignment for end in ends)
        storage = allocate((size,), torch.uint8, device).zero_()
        self._host = None
        if self._layout.host:
            self._host = HostTables(self._layout_text, storage.new_empty(0), {"storage": host_size})
            self._flat(on_host=True).zero_()
        self.register_buffer("_storage", storage, persistent=False)  # See _save_to_state_dict.
        self.register_buffer("_remapping", None, persistent=False)
        self.set_remappings(remappings)

    @classmethod
    def from_tables(
        cls, tables: EmbeddingTables, formats: str | Iterable[str], **options: Any
    ) -> Self:
        """Quantizes trained tables, and keeps their features, pooling, output and `on_fault`.

        `options` are those of `from_tensors`.
        """
        if not isinstance(tables, EmbeddingTables):
            raise TypeError(f"tables is of type {type(tables).__name__}, not EmbeddingTables")
        kept: dict[str, Any] = {
            "feature_tables": tables._layout.feature_tables,
            "pooling": tables._layout.pooling,
            "output_dtype": tables._output_dtype,
            "on_fault": "raise" if tables._faults.raises else "count",
        }
        if tables._layout.bounds == "repair":
            kept["on_fault"] = "repair"
        weights = [tables.weight(table) for table in range(len(tables._layout.tables))]
        return cls.from_tensors(weights, formats, **kept | options)

    @classmethod
    def from_tensors(
        cls,
        tensors: Iterable[Tensor],
        formats: str | Iterable[str],
        *,
        recipe: str = "default",
        device: Device = None,
        **options: Any,
    ) -> Self:
        """Quantizes `[rows, dim]` tensors one at a time, by default onto the first one's device.

        `recipe` is for the "int8" tables, and `options` are the constructor's.
        """
        formats = _formats.list_formats(formats)
        names = [formats] if isinstance(formats, str) else formats
        _formats.recipe_code(recipe, "int8" if "int8" in names else names[0])

        def recipe_for(format: str) -> str:
            return recipe if format == "int8" else "default"

        def pack(values: Tensor, table: int) -> QuantizedRows:
            if not isinstance(formats, str) and table == len(formats):
                raise ValueError(f"there are {len(formats)} formats, but more tables")
            name = formats if isinstance(formats, str) else formats[table]
            return quantize_table(values, f"table {table}", name, recipe_for(name), 1, device)

        # Only a sequence is sure to allow a second pass: tqdm(generator) has a length too.
        if not isinstance(tensors, Sequence):
            packed = map(pack, tensors, itertools.count())  # Unlike a loop, it holds no tensor.
            return cls._gather(packed, formats, device, options)
        shapes = []
        for table, values in enumerate(tensors):
            shapes.append(shape_of_values(values, f"table {table}"))
            device = values.device if device is None else device
        module = cls._allocate(shapes, formats, device, options)
        for table, values in enumerate(tensors):
            rows = module._cleared_rows(table)
            fill_rows(rows, values, recipe_for(rows.format), f"table {table}")
        return module

    @classmethod
    def from_rows(
        cls, rows: Iterable[QuantizedRows], *, device: Device = None, **options: Any
    ) -> Self:
        """Copies packed tables byte for byte, by default onto the first one's device."""
        return cls._gather(rows, None, device, options)

    @classmethod
    def from_state_dict(
        cls, state: Mapping[str, Any], *, prefix: str = "", device: Device = None, **options: Any
    ) -> Self:
        """Rebuilds a module from the keys that start with `prefix`, by default where they are.

        `options` may be `row_alignment`, `table_alignment`, `on_fault`, `host_tables` and
        `cache_fraction`.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"state is of type {type(state).__name__}; it must be a state_dict")
        stored = _quantized_checkpoint.read(_checkpoint.keys_under(prefix, state), prefix)
        if fixed := options.keys() & {*Header._fields, "remappings"}:
            raise TypeError(f"{min(fixed)} is given, but it comes from the state")
        module = cls(**stored.header._asdict(), device="meta", **options)
        module._load(stored, prefix, device)
        return module

    def forward(
        self, ids: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Takes the batch of `EmbeddingTables`, and gives a result of the same shape."""
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            output: Tensor = torch.ops.rowpool.tables_forward(
                self._layout_text,
                self._storage,
                ids,
                offsets,
                per_sample_weights,
                self._output_dtype,
                self._script_record,
                False,
                self._remapping,
            )
            return output
        buffers: Any = self._buffers  # Module.__getattr__ takes a microsecond.
        route = serve if self._host is None else partial(serve_through, self._host)
        return route(
            self._faults,
            self._layout_text,
            buffers["_storage"],
            ids,
            offsets,
            per_sample_weights,
            self._output_dtype,
            buffers["_remapping"],
        )

    def prefetch(self, ids: Tensor, offsets: Tensor) -> None:
        """As `EmbeddingTables.prefetch`."""
        if self._host is not None:
            self._host.prefetch(self._layout_text, (ids, offsets, None), self._remapping)

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        return tuple((table.rows, table.dim) for table in self._layout.tables)

    @property
    def formats(self) -> tuple[str, ...]:
        return tuple(table.format for table in self._layout.tables)

    @property
    def feature_tables(self) -> tuple[int, ...]:
        return self._layout.feature_tables

    @property
    def pooling(self) -> Pooling:
        return self._layout.pooling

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

    @property
    def fault_count(self) -> int:
        """The faults that finished work has recorded, less those already raised or taken."""
        return self._faults.count()

    @property
    def format_version(self) -> int:
        """The version of the format that `state_dict` writes."""
        return _quantized_checkpoint.FORMAT_VERSION

    @property
    def tables(self) -> _checkpoint.TablePaths:
        """For tools that follow `state_dict`'s keys. Use `rows` and `remapping`."""
        return _checkpoint.TablePaths(self)

    # TorchScript would compile every property, and refuse most.
    __jit_unused_properties__ = [  # noqa: RUF012 - PyTorch's attribute.
        *WithHostTables.__jit_unused_properties__,
        *[name for name, member in list(locals().items()) if isinstance(member, property)],
    ]

    def take_faults(self) -> tuple[int, str]:
        """Returns `fault_count` and one fault's message, and clears them. It does not wait."""
        return self._faults.take()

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

    def update(self, table: int, ids: Tensor, values: Tensor, *, recipe: str = "default") -> None:
        """Quantizes `values[i]` into the row that `ids[i]` looks up, on the current stream.

        Of the ids that name one row the last counts, and pruned ids are passed over.
        """
        table = check_table(table, self._layout)
        with self._alone_with(table):
            rows, remapping = self.rows(table), self.remapping(table)
            replace_rows(self._faults, rows, ids, values, recipe, remapping, table)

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
        self._set_remappings(remappings, "remappings[{}]")

    def extra_repr(self) -> str:
        return (
            f"tables={len(self.shapes)}, features={len(self.feature_tables)}, "
            f"formats={sorted(set(self.formats))}, output_dim={self.output_dim}, "
            f"pooling={self.pooling!r}, nbytes={self.nbytes}"
        )

    @classmethod
    def _allocate(
        cls, shapes: Sequence[Sequence[int]], formats: Any, device: Device, options: dict[str, Any]
    ) -> Self:
        """Leaves the storage untouched, so that on the CPU it takes memory only as it is filled."""
        module = cls(shapes, formats, device="meta", **options)
        module._materialize(device)
        return module

    @classmethod
    def _gather(
        cls, rows: Iterable[QuantizedRows], formats: Any, device: Device, options: dict[str, Any]
    ) -> Self:
        """An iterator's tables wait in host memory, and each is let go once it is copied."""

        def keep(part: QuantizedRows, table: int) -> QuantizedRows:
            nonlocal device
            if not isinstance(part, QuantizedRows):
                raise TypeError(
                    f"rows[{table}] is of type {type(part).__name__}, not QuantizedRows"
                )
            device = part.device if device is None else device
            waits = is_gpu(part.device) and not isinstance(rows, Sequence)
            return part.to("cpu") if waits else part

        for_any_tables: dict[str, Any] = options | {"feature_tables": None, "remappings": None}
        cls([(1, 1)], "int8", device="meta", **for_any_tables)  # A wrong option must cost no table.
        parts = deque(map(keep, rows, itertools.count()))
        formats = formats or [part.format for part in parts]
        module = cls._allocate([part.shape for part in parts], formats, device, options)
        for table in range(len(parts)):
            target = module._cleared_rows(table)
            copy_rows(target.data, parts.popleft().data[:, : target.row_bytes])
        return module

    def _record_in(self, faults: FaultRecord) -> None:
        self._faults, self._script_record = faults, faults.portable_number

    def _refuse_repairs(self) -> None:
        """Makes an error of whatever `on_fault="repair"` would repair."""
        self._layout = replace(self._layout, bounds="refuse")
        self._layout_text = self._layout.encode()
        self._record_in(FaultRecord(raises=True))

    def _flat(self, on_host: bool) -> Tensor:
        """The bytes of the tables that lie there."""
        if not on_host:
            return self._storage
        host = self._host
        return self._storage.new_empty(0) if host is None else host.buffers["storage"].on_device

    def _materialize(self, device: Device, *, zeros: bool = False) -> None:
        """As `to_empty`, whose first call takes seconds to import PyTorch's meta kernels."""
        self._move(lambda old: torch.empty(old.shape, dtype=old.dtype, device=device), False)
        for on_host in (False, True) if zeros else ():
            self._flat(on_host).zero_()

    def _cleared_rows(self, table: int) -> QuantizedRows:
        """Zeros a table and the gap after it, so that padding never holds stale memory."""
        tables, host = self._layout.tables, self._layout.host
        later = (k for k in range(table + 1, len(tables)) if (k in host) == (table in host))
        end = next((tables[k].start for k in later), None)
        self._flat(table in host)[tables[table].start : end].zero_()
        return self.rows(table)

    def _remapping_device(self) -> torch.device:
        """A meta module keeps its remappings' values, for `to_empty` to restore."""
        return torch.device("cpu") if self._storage.is_meta else self._storage.device

    def _set_remappings(self, remappings: Remappings, name: str) -> None:
        sizes, joined = join_remappings(remappings, self._layout, self._remapping_device(), name)
        layout, current = self._layout.with_remappings(sizes), self._remapping
        self.flush(evict=True)  # What was prefetched may no longer be what a batch needs.
        if layout == self._layout and not (joined is None or current is None):
            current.copy_(joined)
            return
        self._layout, self._layout_text, self._remapping = layout, layout.encode(), joined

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
        moved, remapping = fn(self._storage.new_empty(0)), self._remapping
        if moved.dtype != torch.uint8 or fn(self._storage.new_empty(0).int()).dtype != torch.int32:
            raise TypeError("Module.type would cast the packed rows; use Module.to")
        check_runnable(self._layout_text, torch.uint8, moved.device)
        host = self._host and self._host.applied(fn)
        super()._apply(lambda old: in_huge_pages(fn(old)), recurse)  # type: ignore[no-untyped-call]
        self._host = host
        if remapping is not None and self._remapping is not remapping:
            self._remapping = remapping.to(self._remapping_device())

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

    def _load(self, stored: State, prefix: str, device: Device = None) -> None:
        """A meta module moves to `device`, or else to the rows. Bad state changes nothing."""
        self._set_remappings(stored.remappings, prefix + "tables.{}.remapping")
        if self._storage.is_meta:
            self._materialize(stored.rows[0].device if device is None else device, zeros=True)
        for table, rows in enumerate(stored.rows):
            copy_rows(self.rows(table).data, rows)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        tensors = self._checkpoint_tensors(live=keep_vars)  # The tracers ask, and need no copy.
        destination.update({prefix + key: tensor for key, tensor in tensors.items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,  # noqa: ARG002 - PyTorch always passes True.
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads all of the module's keys or none of them."""
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, False, missing_keys, unexpected_keys, error_msgs
        )
        given = _checkpoint.keys_under(prefix, state_dict, self)
        if not given:
            missing_keys.extend(prefix + key for key in self._checkpoint_tensors(live=True))
            return
        try:
            stored = _quantized_checkpoint.read(given, prefix)
            _quantized_checkpoint.check_agrees(stored.header, self._header(), prefix)
            if self._storage.is_meta and not local_metadata.get("assign_to_params_buffers"):
                raise ValueError(f"{prefix}tables are on the meta device: call to_empty first")
            self._load(stored, prefix)
        except ValueError as error:
            error_msgs.append(str(error))
