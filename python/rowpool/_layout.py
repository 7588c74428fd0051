"""Where each table lies in the flat storage, and the text that tells the operators."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

Pooling = Literal["sum", "mean", "none"]

_POOLINGS: tuple[Pooling, ...] = ("sum", "mean", "none")  # In the order of rowpool_pooling.
_VERSION = 1
# At least 128 bytes in every dtype, so that casting the storage keeps each table in its place.
_ALIGNMENT_ELEMENTS = 64


class Table(NamedTuple):
    rows: int
    dim: int
    start: int  # In elements of the storage.

    @property
    def end(self) -> int:
        return self.start + self.rows * self.dim


@dataclass(frozen=True)
class Layout:
    pooling: Pooling
    tables: tuple[Table, ...]
    feature_tables: tuple[int, ...]

    @classmethod
    def pack(
        cls, shapes: Iterable[Sequence[int]], feature_tables: Iterable[int] | None, pooling: Pooling
    ) -> Self:
        """Lays the tables out one after another. The C library checks the values' ranges."""
        if pooling not in _POOLINGS:
            raise ValueError(f"pooling is {pooling!r}; it must be one of {_POOLINGS}")
        tables = []
        start = 0
        for index, shape in enumerate(shapes):
            try:
                rows, dim = map(operator.index, shape)
            except (TypeError, ValueError):
                message = f"shapes[{index}] is {shape!r}; it must be two integers, (rows, dim)"
                raise TypeError(message) from None
            tables.append(Table(rows, dim, start))
            start = tables[-1].end + -tables[-1].end % _ALIGNMENT_ELEMENTS
        if not tables:
            raise ValueError("shapes is empty; it must hold at least one (rows, dim)")
        features = tuple(
            integer(table, f"feature_tables[{index}]")
            for index, table in enumerate(
                range(len(tables)) if feature_tables is None else feature_tables
            )
        )
        if not features:
            raise ValueError("feature_tables is empty; it must hold at least one table's index")
        return cls(pooling, tuple(tables), features)

    def encode(self) -> str:
        """The version, the pooling, the counted tables and the counted features, as integers.

        Exported programs store this text, so a change to it needs a new version.
        """
        head = (_VERSION, _POOLINGS.index(self.pooling), len(self.tables))
        tail = (len(self.feature_tables), *self.feature_tables)
        return " ".join(map(str, itertools.chain(head, *self.tables, tail)))

    @classmethod
    def decode(cls, text: str) -> Self:
        numbers = map(int, text.split())
        version, pooling, num_tables = itertools.islice(numbers, 3)
        if version != _VERSION:
            raise ValueError(f"layout has version {version}; this Rowpool reads {_VERSION}")
        tables = tuple(Table(*itertools.islice(numbers, 3)) for _ in range(num_tables))
        _, *features = numbers
        return cls(_POOLINGS[pooling], tables, tuple(features))

    @property
    def output_dim(self) -> int:
        if self.pooling == "none":
            return self.tables[0].dim
        return sum(self.tables[table].dim for table in self.feature_tables)


def integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must be an integer") from None
