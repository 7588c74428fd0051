"""The S workloads: seeded random shapes of each operator against their limit, to find cliffs."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Generic, Self

import torch

from rowpool.bench import bags, gather, quantized, rope, shapes_draws, tables
from rowpool.bench.family import Family, Options, Work
from rowpool.bench.limit import copy_bandwidth
from rowpool.bench.report import LIMIT, ROWPOOL, Result, align, format_time
from rowpool.bench.rope_workloads import Rope
from rowpool.bench.workloads import QuantizedWorkload, Workload, draw_batches

SHAPES = 100
LISTED = 8
# A card serves so many bytes in the time of any smaller access at a random place.
LEAST_ACCESS = 64
# What launches and their first waits for memory take, however little they move.
LEAST_MICROSECONDS = {"forward": 2.0, "step": 8.0}


@dataclass(frozen=True)
class RandomShapes(Generic[Work]):
    summary: str
    family: Family[Work]
    draw: Callable[[Random], Work]
    bytes_moved: Callable[[Work, torch.device], dict[str, int]]  # By phase.
    count: int = SHAPES

    def shrunk(self, *, rows_by: int, batch_by: int) -> Self:  # noqa: ARG002
        """Each shape shrinks as it is run."""
        return replace(self, count=max(2, self.count // batch_by))

    def bytes_needed(self) -> int:
        return 0


def _bytes_read(count: int, row_bytes: int, rows: int) -> int:
    """For `count` of `rows` rows, at random places."""
    return min(count * max(row_bytes, LEAST_ACCESS), rows * row_bytes)


def _table_bytes(work: Workload, device: torch.device) -> dict[str, int]:
    (batch,) = draw_batches(work, device, 1)
    id_bytes = 4 if isinstance(work, QuantizedWorkload) else 8
    rows = sum(
        _bytes_read(len(one.ids.unique()), work.row_stride(table.dim), table.rows)
        for table, one in zip(work.tables, batch, strict=True)
    )
    streams = work.output_bytes() + sum(len(one.ids) + len(one.lengths) for one in batch) * id_bytes
    return {"forward": streams + rows, "step": 2 * streams + 3 * rows}


def _bag_bytes(work: bags.BagWorkload, device: torch.device) -> dict[str, int]:
    ((rows, dim, _),) = work.tables
    forward = _table_bytes(work, device)["forward"]
    gradients = work.output_bytes() + rows * work.row_stride(dim)
    return {"forward": forward, "step": forward + gradients}


def _gather_bytes(work: gather.Gather, _device: torch.device) -> dict[str, int]:
    piece = work.shape[-1] * work.dtype.itemsize
    read = _bytes_read(work.output_bytes // piece, piece, work.input_bytes // piece)
    more = read - work.output_bytes
    return {phase: work.bytes_moved(phase) + more for phase in LEAST_MICROSECONDS}


def _rope_bytes(work: Rope, _device: torch.device) -> dict[str, int]:
    return {"forward": work.bytes_moved()}


WORKLOADS: dict[str, RandomShapes[Any]] = {
    "ST": RandomShapes("random tables", tables.FAMILY, shapes_draws.tables, _table_bytes),
    "SI": RandomShapes(
        "random quantized tables", quantized.FAMILY, shapes_draws.quantized, _table_bytes
    ),
    "SB": RandomShapes("random embedding_bag", bags.FAMILY, shapes_draws.bags, _bag_bytes),
    "SE": RandomShapes("random embedding", gather.FAMILY, shapes_draws.embedding, _gather_bytes),
    "SG": RandomShapes(
        "random index_select", gather.FAMILY, shapes_draws.index_select, _gather_bytes
    ),
    "SR": RandomShapes("random RoPE", rope.FAMILY, shapes_draws.rope, _rope_bytes),
}


def _measure(name: str, shapes: RandomShapes[Any], options: Options) -> Iterator[Result]:
    for number in range(shapes.count):
        yield from _measure_shape(name, shapes, number, options)


def _measure_shape(
    name: str, shapes: RandomShapes[Any], number: int, options: Options
) -> Iterator[Result]:
    """The same name and number always give the same shape."""
    work = shapes.draw(Random(f"{name}{number}"))
    title = f"{name}{number}: {work.summary}"
    family = replace(shapes.family, workloads={title: work})
    alone = replace(options, peers=False, limit=False, other_routes=False)
    results = list(family.run(title, alone))
    work = work.shrunk(rows_by=options.rows_by, batch_by=options.batch_by)
    moved = shapes.bytes_moved(work, options.device)
    for result in results:
        yield result
        if result.status == "ok" and result.phase in moved:
            limit = moved[result.phase] / copy_bandwidth(options.device)
            yield Result(title, result.phase, LIMIT, "ok", limit + LEAST_MICROSECONDS[result.phase])


def _tabulate(results: list[Result]) -> list[str]:
    """For each operator and phase: how the times over their limits spread, and the worst."""
    times = {(one.workload, one.phase, one.contender): one.microseconds for one in results}
    groups: dict[str, list[tuple[float, str, float]]] = {}
    for (title, phase, contender), limit in times.items():
        time = times.get((title, phase, ROWPOOL))
        if contender == LIMIT and time and limit:
            groups.setdefault(f"{title[:2]} {phase}", []).append((time / limit, title, time))
    cells = [["time over the limit", "shapes", "median", "9 in 10", "worst"]]
    worst = [["the worst shapes", "us a call", "over the limit"]]
    for group, found in groups.items():
        found.sort()
        ratios = [ratio for ratio, _, _ in found]
        marks = statistics.median(ratios), ratios[(9 * len(ratios) - 1) // 10], ratios[-1]
        cells.append([group, str(len(found)), *(f"{mark:.2f}" for mark in marks)])
        worst.append([group, "", ""])
        for ratio, title, time in reversed(found[-LISTED:]):
            worst.append([f"  {title}", format_time(time), f"{ratio:.2f}"])
    return [*align(worst, gap=3), "", *align(cells, gap=3)]


FAMILY = Family(WORKLOADS, _measure, _tabulate)
