"""Many tables of packed rows, looked up in one call."""

import inspect
import itertools
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor

from rowpool import _formats
from rowpool._checks import Device, check_table
from rowpool._faults import FaultRecord
from rowpool._gpu import is_gpu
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
from rowpool.nn._quantized_checkpoint import Header
from rowpool.nn._quantized_store import QuantizedStore
from rowpool.nn._remappings import Remappings
from rowpool.nn._serving import serve, serve_through
from rowpool.nn._tables import EmbeddingTables


class QuantizedTables(QuantizedStore):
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

    # TorchScript would compile every property, and refuse most.
    __jit_unused_properties__: ClassVar[list[str]] = [
        name for name, member in inspect.getmembers(QuantizedStore) if isinstance(member, property)
    ]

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
        faults = FaultRecord.for_option(on_fault, "repair")
        device = torch.get_default_device() if device is None else torch.device(device)
        layout = PackedLayout.pack(
            shapes,
            formats,
            feature_tables,
            pooling,
            row_alignment,
            table_alignment,
            "repair" if on_fault == "repair" else "report",
            Placement(host_tables, cache_fraction),
        )
        super().__init__(layout, output_dtype, table_alignment, device)
        self._record_in(faults)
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

    def replace_rows(
        self, table: int, ids: Tensor, values: Tensor, *, recipe: str = "default"
    ) -> None:
        """Quantizes `values[i]` into the row that `ids[i]` looks up, on the current stream.

        Of the ids that name one row the last counts, and pruned ids are passed over.
        """
        table = check_table(table, self._layout)
        with self._alone_with(table):
            rows, remapping = self.rows(table), self.remapping(table)
            replace_rows(self._faults, rows, ids, values, recipe, remapping, table)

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
