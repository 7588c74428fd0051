"""What EmbeddingTables and QuantizedTables share."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch import Tensor

from rowpool._checks import Device
from rowpool._faults import FaultRecord, WithFaults
from rowpool._layout import Layout, PackedLayout, Pooling
from rowpool.nn._checkpoint import keys_under
from rowpool.nn._host_tables import WithHostTables

Conversion = Callable[[Tensor], Tensor]


def emptied_on(device: Device) -> Conversion:
    """As `to_empty`, whose first call takes seconds to import PyTorch's meta kernels."""
    return lambda old: torch.empty(old.shape, dtype=old.dtype, device=device)


class TablePaths:
    """Makes the keys `tables.{t}.*` attribute paths, as torch.distributed.checkpoint needs."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if not name.isdecimal() or int(name) >= len(self._module._layout.tables):
            raise AttributeError(f"there is no table {name!r}")
        return self._module._table_paths(int(name))


class TableModule(WithHostTables, WithFaults):
    format_version: ClassVar[int]  # Of what `state_dict` writes.
    _layout: Layout | PackedLayout
    _storage: Tensor

    @property
    def tables(self) -> TablePaths:
        """For tools that follow `state_dict`'s keys."""
        return TablePaths(self)

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        return tuple((table.rows, table.dim) for table in self._layout.tables)

    @property
    def feature_tables(self) -> tuple[int, ...]:
        return self._layout.feature_tables

    @property
    def pooling(self) -> Pooling:
        return self._layout.pooling

    def _table_paths(self, table: int) -> SimpleNamespace:
        raise NotImplementedError

    def _live_state(self) -> dict[str, Tensor]:
        """The keys of `state_dict`, without a copy of the tables."""
        raise NotImplementedError

    def _check_state(self, given: dict[str, Any], prefix: str) -> Callable[[], None]:
        """Raises ValueError, or returns what loads it."""
        raise NotImplementedError

    def _set_layout(self, layout: Any) -> None:
        self._layout, self._layout_text = layout, layout.encode()

    def _record_in(self, faults: FaultRecord) -> None:
        self._faults = faults

    def _refuse_repairs(self) -> None:
        """Makes an error of whatever `on_fault="repair"` would repair."""
        self._set_layout(replace(self._layout, bounds="refuse"))
        self._record_in(FaultRecord(raises=True))

    def _convert(self, fn: Conversion, convert: Conversion, recurse: bool) -> None:
        """`Module._apply`, where `convert` refines `fn`. Running out of memory changes nothing."""
        host = self._host and self._host.applied(fn)
        made = {id(old): convert(old) for old in self._buffers.values() if old is not None}
        super()._apply(  # type: ignore[no-untyped-call]
            lambda old: made[id(old)] if id(old) in made else convert(old), recurse
        )
        self._host = host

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
        given = keys_under(prefix, state_dict, self)
        if not given:
            missing_keys.extend(prefix + key for key in self._live_state())
            return
        try:
            load = self._check_state(given, prefix)
            if self._storage.is_meta and not local_metadata.get("assign_to_params_buffers"):
                raise ValueError(f"{prefix}tables are on the meta device: call to_empty first")
            load()
        except ValueError as error:
            error_msgs.append(str(error))
