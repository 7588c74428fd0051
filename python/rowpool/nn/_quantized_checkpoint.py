"""The stored form of QuantizedTables. Files hold it, so a change to it needs a new version."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowpool import _formats
from rowpool._layout import POOLINGS, Pooling
from rowpool.nn._checkpoint import VERSION_KEY, check_version, describe

FORMAT_VERSION = 1
OUTPUT_DTYPES = {torch.float32: 1, torch.float16: 2, torch.bfloat16: 3, torch.uint8: 11}
_MOST_ENTRIES = 2**20  # ROWPOOL_MAX_FEATURES, which also limits the tables.


class Header(NamedTuple):
    """What a module and its state must agree on. Each field is also a key."""

    shapes: tuple[tuple[int, int], ...]
    formats: tuple[str, ...]
    feature_tables: tuple[int, ...]
    pooling: Pooling
    output_dtype: torch.dtype


class State(NamedTuple):
    header: Header
    rows: Sequence[Tensor]  # Without padding.
    remappings: Sequence[Tensor | None]


def write(state: State) -> dict[str, Tensor]:
    header = state.header
    numbers = {
        VERSION_KEY: FORMAT_VERSION,
        "shapes": header.shapes,
        "formats": [_formats.split_code(_formats.format_code(name)) for name in header.formats],
        "feature_tables": header.feature_tables,
        "pooling": POOLINGS.index(header.pooling),
        "output_dtype": OUTPUT_DTYPES[header.output_dtype],
        "remapping_sizes": [0 if found is None else len(found) for found in state.remappings],
    }
    tensors = {key: torch.tensor(value, device="cpu") for key, value in numbers.items()}
    for table, (rows, remapping) in enumerate(zip(state.rows, state.remappings, strict=True)):
        tensors[f"tables.{table}.packed_rows"] = rows
        if remapping is not None:
            tensors[f"tables.{table}.remapping"] = remapping
    return tensors


class _Reader:
    """Takes keys one by one, and raises ValueError with the name of the first that is wrong."""

    def __init__(self, given: Mapping[str, object], prefix: str) -> None:
        self.unread = dict(given)
        self.prefix = prefix

    def tensor(
        self, key: str, dtype: torch.dtype, shape: tuple[int | None, ...], because: str = ""
    ) -> Tensor:
        """None in `shape` stands for a number of tables or of features."""
        name = self.prefix + key
        if key not in self.unread:
            raise ValueError(f"{name} is missing")
        found = self.unread.pop(key)
        if not (
            isinstance(found, Tensor)
            and (found.dtype, found.layout, found.dim()) == (dtype, torch.strided, len(shape))
            and all(
                1 <= size <= _MOST_ENTRIES if wanted is None else size == wanted
                for size, wanted in zip(found.shape, shape, strict=True)
            )
        ):
            sizes = ", ".join(f"1 to {_MOST_ENTRIES}" if n is None else str(n) for n in shape)
            raise ValueError(f"{name} is {describe(found)}; {because}it must be {dtype} [{sizes}]")
        if found.is_meta:
            raise ValueError(f"{name} is on the meta device, so it has no values")
        return found

    def array(self, key: str, dtype: torch.dtype, shape: tuple[int, ...], because: str) -> Tensor:
        """Also refuses an expanded tensor, by which a small file could ask for any memory."""
        found = self.tensor(key, dtype, shape, because)
        if (held := found.untyped_storage().nbytes()) < found.nbytes:
            raise ValueError(f"{self.prefix}{key} is {describe(found)}, but holds {held} bytes")
        return found

    def numbers(self, key: str, *shape: int | None) -> Any:
        return self.tensor(key, torch.int64, shape).tolist()

    def choice(self, key: str, options: Mapping[int, Any]) -> Any:
        number = self.numbers(key)
        if number not in options:
            raise ValueError(f"{self.prefix}{key} is {number}; it must be one of {dict(options)}")
        return options[number]


def read(given: Mapping[str, object], prefix: str) -> State:
    """Checks that the keys agree with each other. It copies no rows."""
    check_version(given, prefix, FORMAT_VERSION)
    reader = _Reader(given, prefix)
    reader.numbers(VERSION_KEY)
    shapes = tuple(map(tuple, reader.numbers("shapes", None, 2)))
    formats = reader.numbers("formats", len(shapes), 3)
    features = tuple(reader.numbers("feature_tables", None))
    pooling = reader.choice("pooling", dict(enumerate(POOLINGS)))
    dtype = reader.choice("output_dtype", {code: dtype for dtype, code in OUTPUT_DTYPES.items()})
    sizes = reader.numbers("remapping_sizes", len(shapes))
    for index, table in enumerate(features):
        if not 0 <= table < len(shapes):
            raise ValueError(f"{prefix}feature_tables[{index}] is {table}, which is not in shapes")
    names, rows, remappings = [], [], []
    for table, ((count, dim), numbers, size) in enumerate(zip(shapes, formats, sizes, strict=True)):
        if count < 0 or dim < 1:
            raise ValueError(f"{prefix}shapes[{table}] is {count, dim}, which is no table's shape")
        names.append(_formats.format_name(*numbers))
        code = _formats.format_code(names[-1], f"{prefix}formats[{table}]")
        shape = (count, _formats.row_bytes(code, dim))
        key = f"tables.{table}."
        rows.append(reader.array(key + "packed_rows", torch.uint8, shape, "by shapes and formats "))
        remappings.append(
            reader.array(key + "remapping", torch.int32, (size,), "by remapping_sizes ")
            if size
            else None
        )
    if reader.unread:
        raise ValueError(f"{prefix}{next(iter(reader.unread))} is unexpected")
    return State(Header(shapes, tuple(names), features, pooling, dtype), rows, remappings)


def check_agrees(stored: Header, own: Header, prefix: str) -> None:
    for key, found, wanted in zip(Header._fields, stored, own, strict=True):
        if isinstance(found, tuple) and isinstance(wanted, tuple):
            pairs = itertools.zip_longest(found, wanted, fillvalue="absent")
            entries = {f"{key}[{index}]": pair for index, pair in enumerate(pairs)}
        else:
            entries = {key: (found, wanted)}
        for name, (theirs, ours) in entries.items():
            if theirs != ours:
                raise ValueError(f"{prefix}{name} is {theirs}, but in the module it is {ours}")
