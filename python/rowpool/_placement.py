"""Reads which tables lie in host memory, and how many of their rows the cache holds."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rowpool._numbers import fraction


class Placement(NamedTuple):
    """The arguments of the modules."""

    host_tables: bool | Iterable[int] = False
    cache_fraction: float | Sequence[float] = 0.0

    def cached_rows(self, rows: Sequence[int]) -> dict[int, int]:
        """By host table, in order, given the rows of every table."""
        on_host, given = self._indices(len(rows)), self.cache_fraction
        if not isinstance(given, Sequence):
            if fraction(given, "cache_fraction") and not on_host:
                raise ValueError(f"cache_fraction is {given}, but there are no host_tables")
            given = [given if table in on_host else 0 for table in range(len(rows))]
        if len(given) != len(rows):
            raise ValueError(f"cache_fraction has {len(given)} entries for {len(rows)} tables")
        for table, share in enumerate(given):
            name = f"cache_fraction[{table}]"
            if fraction(share, name) and table not in on_host:
                raise ValueError(f"{name} is {share}, but that table is not in host_tables")
        return {table: math.ceil(given[table] * rows[table]) for table in sorted(on_host)}

    def _indices(self, count: int) -> set[int]:
        given: Any = self.host_tables
        if isinstance(given, bool):
            return set(range(count if given else 0))
        if not isinstance(given, Iterable):
            raise TypeError(f"host_tables is {given!r}; it must be a bool, or tables' indices")
        indices = set()
        for table in given.tolist() if hasattr(given, "tolist") else given:
            if isinstance(table, bool) or not hasattr(table, "__index__"):
                raise TypeError(f"host_tables holds {table!r}; it must hold tables' indices")
            if not -count <= table < count:
                raise IndexError(f"host_tables holds {table}; there are {count} tables")
            indices.add(int(table) % count)
        return indices


ON_DEVICE = Placement()
