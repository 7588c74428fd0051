"""The K workloads: the corners in which PyTorch's CPU operators come closest, or are ahead."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

import rowpool
from rowpool.bench.family import Family, Options, tabulate_with_summaries, time_checked
from rowpool.bench.reference import compare
from rowpool.bench.report import ROWPOOL, TORCH, Result
from rowpool.bench.timing import Round
from rowpool.bench.workloads import BATCHES

BAG_LENGTH = 10
# PyTorch's own results are the reference, so this covers the rounding of both.
ROOM = {torch.float32: 1e-4, torch.float16: 2e-2}

# Rowpool's call and PyTorch's, given a table and ids.
Calls = tuple[Callable[[], Tensor], Callable[[], Tensor]]


def _bags(table: Tensor, ids: Tensor) -> Calls:
    inputs = (ids, table, torch.arange(0, len(ids), BAG_LENGTH))
    return (
        partial(rowpool.embedding_bag, *inputs, mode="sum"),
        partial(torch.nn.functional.embedding_bag, *inputs, mode="sum"),
    )


def _int8_bags(table: Tensor, ids: Tensor) -> Calls:
    rows, offsets = rowpool.quantize(table, "int8_back"), torch.arange(0, len(ids), BAG_LENGTH)
    return (
        partial(rowpool.embedding_bag, ids, rows, offsets, mode="sum"),
        partial(torch.ops.quantized.embedding_bag_byte_rowwise_offsets, rows.data, ids, offsets),
    )


def _quantizing(table: Tensor, _ids: Tensor, *, bits: int) -> Calls:
    pack = getattr(torch.ops.quantized, f"embedding_bag_{'byte' if bits == 8 else '4bit'}_prepack")
    return lambda: rowpool.quantize(table, f"int{bits}_back").data, partial(pack, table)


def _selection(table: Tensor, ids: Tensor) -> Calls:
    return partial(rowpool.index_select, table, 0, ids), partial(torch.index_select, table, 0, ids)


def _selection_step(table: Tensor, ids: Tensor) -> Calls:
    gradient = torch.randn(len(ids), table.size(1))
    ours, theirs = _selection(table.requires_grad_(), ids)
    return (
        lambda: torch.autograd.grad(ours(), table, gradient)[0],
        lambda: torch.autograd.grad(theirs(), table, gradient)[0],
    )


@dataclass(frozen=True)
class Corner:
    """Its rows are not divided on the CPU. Each call has the same uniform ids."""

    summary: str
    calls: Callable[[Tensor, Tensor], Calls]
    rows: int
    dim: int
    ids: int = 100_000
    dtype: torch.dtype = torch.float32
    phase: str = "forward"

    def shrunk(self, *, rows_by: int, batch_by: int) -> Self:  # noqa: ARG002
        return replace(self, rows=max(1, self.rows // batch_by), ids=max(1, self.ids // batch_by))

    def bytes_needed(self) -> int:
        """Both libraries' results, and their comparison in float64."""
        return 16 * (self.rows + self.ids) * self.dim * self.dtype.itemsize


_INT8, _INT4 = (partial(_quantizing, bits=bits) for bits in (8, 4))
WORKLOADS = {
    "K1": Corner("bags of a cached table, dim 4", _bags, 2000, 4),
    "K2": Corner("bags of a cached table, dim 16", _bags, 2000, 16),
    "K3": Corner("bags of a cached table, dim 100, fp16", _bags, 2000, 100, dtype=torch.float16),
    "K4": Corner("bags of a cached table, dim 64, INT8", _int8_bags, 2000, 64),
    "K5": Corner("bags of narrow rows, dim 4, INT8", _int8_bags, 200_000, 4),
    "K6": Corner("quantizing to INT8, dim 16", _INT8, 250_000, 16),
    "K7": Corner("quantizing to INT8, dim 128", _INT8, 32_000, 128),
    "K8": Corner("quantizing to INT4, dim 128", _INT4, 32_000, 128),
    "K9": Corner("index_select of one row", _selection, 100, 16, ids=1),
    "K10": Corner("index_select of single numbers", _selection_step, 100_000, 1, phase="step"),
}


def _measure(name: str, work: Corner, options: Options) -> Iterator[Result]:
    if work.phase not in options.phases:
        return
    if options.device.type != "cpu":
        yield Result(name, work.phase, ROWPOOL, "skipped", note="K is for the CPU")
        return
    table = torch.empty(work.rows, work.dim, dtype=work.dtype).uniform_(-1, 1)
    ours, theirs = work.calls(table, torch.randint(work.rows, (work.ids,)))

    def checked(call: Callable[[], Tensor]) -> Round[Tensor]:
        result, expected = call(), theirs()
        if result.dtype == torch.uint8:  # Bytes must be equal.
            result, expected = result.float(), expected.float()
        compare("the result", result, expected.double(), room=ROOM[work.dtype])
        return Round([call] * BATCHES, options.device)

    for who, call in ({ROWPOOL: ours, TORCH: theirs} if options.peers else {ROWPOOL: ours}).items():
        yield time_checked(name, work.phase, who, partial(checked, call))


FAMILY = Family(WORKLOADS, _measure, partial(tabulate_with_summaries, WORKLOADS))
