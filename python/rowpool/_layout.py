"""Where each table lies in the flat storage, and the text that tells the operators."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from rowpool import _formats
from rowpool._numbers import integer
from rowpool._placement import ON_DEVICE, Placement

Pooling = Literal["sum", "mean", "none"]
# With "refuse", whatever "repair" would repair is a fault, which the CPU raises at once.
Bounds = Literal["report", "repair", "refuse"]

POOLINGS: tuple[Pooling, ...] = ("sum", "mean", "none")  # In the order of rowpool_pooling.
_BOUNDS: tuple[Bounds, ...] = ("report", "repair", "refuse")
_VERSION = 1
_INT8_SCALES_BYTES = 8
_PACKED = "packed "
_HOST = " host "


class Table(NamedTuple):
    rows: int
    dim: int
    start: int  # In elements of its storage: the device's or the host's.

    @property
    def end(self) -> int:
        return self.start + self.rows * self.dim


class PackedTable(NamedTuple):
    rows: int
    dim: int
    start: int  # In bytes.
    code: int  # Of its format.
    row_stride: int
    remapping_start: int = 0
    remapping_size: int = 0

    @property
    def end(self) -> int:
        return self.start + self.rows * self.row_stride

    @property
    def format(self) -> str:
        return _formats.format_name(*_formats.split_code(self.code))


_Table = TypeVar("_Table", Table, PackedTable)


@dataclass(frozen=True)
class AnyLayout(Generic[_Table]):
    pooling: Pooling
    tables: tuple[_Table, ...]
    feature_tables: tuple[int, ...]
    host: dict[int, int] = field(default_factory=dict, kw_only=True)  # Each one's cached rows.

    def _encode(self, *rest: int) -> str:
        """The version, the pooling, the counted tables, the counted features and `rest`, as
        integers. If there are host tables, a word and then their pairs follow.

        Exported programs store this text, so a change to it needs a new version.
        """
        head = (_VERSION, POOLINGS.index(self.pooling), len(self.tables))
        tail = (len(self.feature_tables), *self.feature_tables, *rest)
        text = " ".join(map(str, itertools.chain(head, *self.tables, tail)))
        pairs = " ".join(map(str, itertools.chain(*self.host.items())))
        return f"{text}{_HOST}{pairs}" if pairs else text

    def storage_end(self, on_host: bool) -> int:
        there = (one for index, one in enumerate(self.tables) if (index in self.host) == on_host)
        return max((table.end for table in there), default=0)

    def output_columns(self, int8: bool = False) -> int:
        scales = _INT8_SCALES_BYTES * int8
        if self.pooling == "none":
            return max(table.dim for table in self.tables) + scales
        return sum(self.tables[table].dim + scales for table in self.feature_tables)


@dataclass(frozen=True)
class Layout(AnyLayout[Table]):
    """Of tables that all have the storage's dtype."""

    bounds: Bounds = "report"
    frozen: frozenset[int] = frozenset()

    # At least 128 bytes in every dtype, so that casting the storage keeps each table in its place.
    ALIGNMENT: ClassVar[int] = 64

    @classmethod
    def pack(
        cls,
        shapes: Iterable[Sequence[int]],
        feature_tables: Iterable[int] | None,
        pooling: Pooling,
        alignment: int = ALIGNMENT,
        placement: Placement = ON_DEVICE,
    ) -> Self:
        """Lays the tables out one after another. The C library checks the values' ranges."""
        sizes, features = _check(shapes, feature_tables, pooling)
        _formats.check_alignment(alignment, "table_alignment")
        host = placement.cached_rows([rows for rows, _ in sizes])
        tables, ends = [], [0, 0]
        for index, (rows, dim) in enumerate(sizes):
            end = ends[index in host]
            tables.append(Table(rows, dim, end + -end % alignment))
            ends[index in host] = tables[-1].end
        return cls(pooling, tuple(tables), features, host=host)

    def encode(self) -> str:
        """The rest is the bounds and the frozen tables, unless they are the default."""
        rest = (_BOUNDS.index(self.bounds), *sorted(self.frozen))
        return self._encode(*() if rest == (0,) else rest)

    @classmethod
    def decode(cls, text: str) -> Self:
        common, (bounds, *frozen), host = _decode(text, Table)
        return cls(*common, _BOUNDS[bounds], frozenset(frozen), host=host)


@dataclass(frozen=True)
class PackedLayout(AnyLayout[PackedTable]):
    """Of a storage of bytes, in which each table has its own format."""

    bounds: Bounds

    @classmethod
    def pack(
        cls,
        shapes: Iterable[Sequence[int]],
        formats: str | Iterable[str],
        feature_tables: Iterable[int] | None,
        pooling: Pooling,
        row_alignment: int,
        table_alignment: int,
        bounds: Bounds,
        placement: Placement = ON_DEVICE,
    ) -> Self:
        sizes, features = _check(shapes, feature_tables, pooling)
        _formats.check_alignment(row_alignment, "row_alignment")
        _formats.check_alignment(table_alignment, "table_alignment")
        formats = _formats.list_formats(formats)
        names = [formats] * len(sizes) if isinstance(formats, str) else formats
        if len(names) != len(sizes):
            raise ValueError(f"there are {len(names)} formats, but {len(sizes)} tables")
        host = placement.cached_rows([rows for rows, _ in sizes])
        tables, ends = [], [0, 0]
        codes = map(_formats.format_code, names)
        for index, ((rows, dim), code) in enumerate(zip(sizes, codes, strict=True)):
            start = _formats.align(ends[index in host], table_alignment, code)
            stride = _formats.align(_formats.row_bytes(code, dim), row_alignment, code)
            tables.append(PackedTable(rows, dim, start, code, stride))
            ends[index in host] = tables[-1].end
        return cls(pooling, tuple(tables), features, bounds, host=host)

    def with_remappings(self, sizes: Sequence[int]) -> Self:
        starts = itertools.accumulate(sizes, initial=0)
        tables = tuple(
            table._replace(remapping_start=start, remapping_size=size)
            for table, start, size in zip(self.tables, starts, sizes, strict=False)
        )
        return replace(self, tables=tables)

    def encode(self) -> str:
        """A word tells it from the other kind, and the rest is the bounds."""
        return _PACKED + self._encode(_BOUNDS.index(self.bounds))

    @classmethod
    def decode(cls, text: str) -> Self:
        common, (bounds,), host = _decode(text.removeprefix(_PACKED), PackedTable)
        return cls(*common, _BOUNDS[bounds], host=host)


def _check(
    shapes: Iterable[Sequence[int]], feature_tables: Iterable[int] | None, pooling: Pooling
) -> tuple[list[tuple[int, int]], tuple[int, ...]]:
    """Returns the shapes and the features as integers."""
    if pooling not in POOLINGS:
        raise ValueError(f"pooling is {pooling!r}; it must be one of {POOLINGS}")
    sizes = []
    for index, shape in enumerate(shapes):
        try:
            rows, dim = map(operator.index, shape)
        except (TypeError, ValueError):
            message = f"shapes[{index}] is {shape!r}; it must be two integers, (rows, dim)"
            raise TypeError(message) from None
        sizes.append((rows, dim))
    if not sizes:
        raise ValueError("shapes is empty; it must hold at least one (rows, dim)")
    features = tuple(
        integer(table, f"feature_tables[{index}]")
        for index, table in enumerate(
            range(len(sizes)) if feature_tables is None else feature_tables
        )
    )
    if not features:
        raise ValueError("feature_tables is empty; it must hold at least one table's index")
    return sizes, features


def _decode(
    text: str, kind: type[_Table]
) -> tuple[tuple[Pooling, tuple[_Table, ...], tuple[int, ...]], list[int], dict[int, int]]:
    """Returns the first fields of any layout, the integers from the bounds on, and `host`."""
    text, _, pairs = text.partition(_HOST)
    words = map(int, pairs.split())
    host = dict(zip(words, words, strict=True))
    numbers = map(int, text.split())
    version, pooling, num_tables = itertools.islice(numbers, 3)
    if version != _VERSION:
        raise ValueError(f"layout has version {version}; this Rowpool reads {_VERSION}")
    tables = tuple(kind(*itertools.islice(numbers, len(kind._fields))) for _ in range(num_tables))
    features = tuple(itertools.islice(numbers, next(numbers)))
    return (POOLINGS[pooling], tables, features), list(numbers) or [0], host
