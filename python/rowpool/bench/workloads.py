"""The shapes of the table workloads, and the ids that bags look up."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, Self

import torch

from rowpool.optim import Optimizer, RowwiseAdagrad

BATCHES = 8
ZIPF_EXPONENT = 1.15
MEAN_JAGGED_LENGTH = 10
ROW_ALIGNMENT = 16
# Large enough that a wrong update shows through float16's rounding.
LEARNING_RATE = 0.1
EPSILON = 1e-8
USUAL_OPTIMIZER = RowwiseAdagrad(LEARNING_RATE, EPSILON)


class Table(NamedTuple):
    rows: int
    dim: int
    bag_length: int | None  # None draws geometric lengths from 0, so that some bags are empty.


@dataclass(frozen=True)
class Workload:
    """Tables with one feature each: sum pooling, int64 ids and offsets, float32 output."""

    summary: str
    tables: list[Table]
    batch_size: int
    dtype: torch.dtype = torch.float32
    skewed: bool = True
    equal_ids: bool = False  # Every id of a table names its last row.
    varied_batch: bool = False  # The features' batch sizes run from 0.5 to 1.5 times batch_size.
    optimizer: Optimizer = USUAL_OPTIMIZER

    @property
    def batch_sizes(self) -> list[int]:
        count = len(self.tables)
        if not self.varied_batch:
            return [self.batch_size] * count
        return [self.batch_size * (count + 2 * k + 1) // (2 * count) for k in range(count)]

    @property
    def dims(self) -> list[int]:
        return [table.dim for table in self.tables]

    def row_stride(self, dim: int) -> int:
        """In bytes."""
        return dim * self.dtype.itemsize

    def output_bytes(self) -> int:
        return self.batch_size * sum(self.dims) * torch.float32.itemsize

    def split(self, output: torch.Tensor) -> Sequence[torch.Tensor]:
        """A pooled output, or its gradient, as one [batch size, dim] view a table."""
        if not self.varied_batch:
            return torch.split(output, self.dims, dim=1)
        parts = torch.split(output, list(map(operator.mul, self.batch_sizes, self.dims)))
        return [part.view(-1, dim) for part, dim in zip(parts, self.dims, strict=True)]

    def tables_by_dim(self) -> dict[int, list[int]]:
        """The numbers of the tables of each width."""
        groups: dict[int, list[int]] = {}
        for number, dim in enumerate(self.dims):
            groups.setdefault(dim, []).append(number)
        return groups

    def shrunk(self, *, rows_by: int, batch_by: int) -> Self:
        tables = [table._replace(rows=max(1, table.rows // rows_by)) for table in self.tables]
        return replace(self, tables=tables, batch_size=max(1, self.batch_size // batch_by))

    def bytes_needed(self) -> int:
        """One copy of the tables and their state, and four of the rows that a batch looks up."""
        stored = sum(rows * (self.row_stride(dim) + 4) for rows, dim, _ in self.tables)
        looked_up = sum(dim * (length or MEAN_JAGGED_LENGTH) for _, dim, length in self.tables)
        return stored + 4 * self.batch_size * looked_up * torch.float32.itemsize


@dataclass(frozen=True)
class QuantizedWorkload(Workload):
    """Rows as FBGEMM lays them out on a GPU, int32 ids and offsets, and a float16 output."""

    dtype: torch.dtype = torch.float16
    row_format: Literal["fp16", "int8", "int4"] = "int4"
    pooled: bool = True

    def row_stride(self, dim: int) -> int:
        used = {"fp16": 2 * dim, "int8": 4 + dim, "int4": 4 + dim // 2}[self.row_format]
        return used + -used % ROW_ALIGNMENT

    def output_bytes(self) -> int:
        widths = (
            dim * (1 if self.pooled else length or MEAN_JAGGED_LENGTH)
            for _, dim, length in self.tables
        )
        return self.batch_size * sum(widths) * self.dtype.itemsize


# MLPerf's DLRM-DCNv2 as (rows, bag length), with no table above five million rows.
_DLRM = [
    (5_000_000, 3), (39_060, 2), (17_295, 1), (7_424, 2), (20_265, 6), (3, 1), (7_122, 1),
    (1_543, 1), (63, 1), (5_000_000, 7), (3_067_956, 3), (405_282, 8), (10, 1), (2_209, 6),
    (11_938, 9), (155, 5), (4, 1), (976, 1), (14, 1), (5_000_000, 12), (5_000_000, 100),
    (5_000_000, 27), (590_152, 10), (12_973, 3), (108, 1), (36, 1),
]  # fmt: skip
_WIDE = [Table(2_000_000, 128, 20)] * 32
_MIXED = [Table(1_000_000, dim, None) for dim in (8, 16, 32, 64, 128, 256)] * 8

WORKLOADS = {
    "T1": Workload("wide rows, uniform ids", _WIDE, 4096, skewed=False),
    "T2": Workload("skewed ids", _WIDE, 4096),
    "T3": Workload("skewed, fp16", _WIDE, 4096, torch.float16),
    "T4": Workload("MLPerf DLRM", [Table(rows, 128, length) for rows, length in _DLRM], 8192),
    "T5": Workload("narrow rows", [Table(1_000_000, 16, 4)] * 64, 4096),
    "T6": Workload("one id a bag", [Table(1_000_000, 128, 1)] * 26, 2048),
    "T7": Workload("mixed widths, jagged", _MIXED, 4096, torch.float16),
}

_UNIFORM = partial(QuantizedWorkload, skewed=False)
QUANTIZED_WORKLOADS = {
    "I1": _UNIFORM("INT4", _WIDE, 4096),
    "I2": _UNIFORM("INT8", _WIDE, 4096, row_format="int8"),
    "I3": _UNIFORM("FP16", _WIDE, 4096, row_format="fp16"),
    "I4": _UNIFORM("INT4, narrow, short bags", [Table(1_000_000, 32, 4)] * 64, 4096),
    "I5": QuantizedWorkload(
        "INT8, narrow, skewed", [Table(1_000_000, 16, 20)] * 64, 4096, row_format="int8"
    ),
    "I6": QuantizedWorkload("INT4, small batch", [Table(1_000_000, 128, 10)] * 26, 64),
    "I7": _UNIFORM("INT4, no pooling", _WIDE[:8], 4096, pooled=False),
    "I8": _UNIFORM("INT4, narrow, long bags", [Table(1_000_000, 32, 200)] * 16, 256),
}


class Bags(NamedTuple):
    """The ids of consecutive bags, and the length of each bag."""

    ids: torch.Tensor
    lengths: torch.Tensor


Batch = list[Bags]  # One entry a table.


def join(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """The ids and offsets of a batch, feature-major, both in the type of the ids."""
    ids = torch.cat([bags.ids for bags in batch])
    ends = torch.cat([bags.lengths for bags in batch]).cumsum(0, dtype=ids.dtype)
    return ids, torch.cat([ends.new_zeros(1), ends])


def stack(work: Workload, batch: Batch, numbers: list[int]) -> Batch:
    """The bags of some tables, renumbered for one table that holds those one after another."""
    stacked, first_row = [], 0
    for number in numbers:
        stacked.append(Bags(batch[number].ids + first_row, batch[number].lengths))
        first_row += work.tables[number].rows
    return stacked


def draw_batches(work: Workload, device: torch.device, count: int = BATCHES) -> list[Batch]:
    """Different batches, whose hot rows are the same."""
    with device:
        per_table = [
            _draw_bags(work, *one, count) for one in zip(work.tables, work.batch_sizes, strict=True)
        ]
    return [list(batch) for batch in zip(*per_table, strict=True)]


def draw_gradient(work: Workload, device: torch.device) -> torch.Tensor:
    """Its values fit float16, so that peers with a 16-bit output train on the same numbers."""
    shape = [work.batch_size, sum(work.dims)]
    if work.varied_batch:
        shape = [sum(map(operator.mul, work.batch_sizes, work.dims))]
    return torch.randn(shape, device=device).half().float()


def _draw_bags(work: Workload, table: Table, batch_size: int, batches: int) -> list[Bags]:
    shape = (batches, batch_size)
    if table.bag_length is None:
        trials = torch.empty(shape).geometric_(1 / (1 + MEAN_JAGGED_LENGTH))
        lengths = trials.long().clamp_(min=1) - 1  # On a GPU, one draw in millions is 0.
    else:
        lengths = torch.full(shape, table.bag_length)
    counts = lengths.sum(1).tolist()
    total = sum(counts)
    if work.equal_ids:
        ids = torch.full((total,), table.rows - 1)
    else:
        ids = _draw_zipf(table.rows, total) if work.skewed else torch.randint(table.rows, (total,))
    return [Bags(*bags) for bags in zip(ids.split(counts), lengths, strict=True)]


def _draw_zipf(rows: int, count: int) -> torch.Tensor:
    cumulative = (torch.arange(1, rows + 1, dtype=torch.float64) ** -ZIPF_EXPONENT).cumsum(0)
    points = torch.rand(count, dtype=torch.float64) * cumulative[-1]
    row_of_rank = torch.randperm(rows)  # Scatters the hot rows over the table.
    return row_of_rank[torch.searchsorted(cumulative[:-1], points)]
