"""The sweep: index_select on dimension 0, for many row sizes times many id counts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch

from rowpool.bench.drop_ins import checked_forward, libraries
from rowpool.bench.family import Family, Options, time_checked
from rowpool.bench.reference import INTEGER_OF_SIZE, check_gathered
from rowpool.bench.report import ROWPOOL, TORCH, Point, Result, align, format_time
from rowpool.bench.workloads import BATCHES

NAME = "SWEEP"
WIDEST_ROW = 2**15
# Rows as (bytes of a row, bytes of an element): powers of two, and odd numbers of elements.
ROWS = sorted(
    [(2**power, min(2**power, 4)) for power in range(WIDEST_ROW.bit_length())]
    + [(length * size, size) for length in (3, 7, 25, 129, 1025, 8191) for size in INTEGER_OF_SIZE]
)
ALIGNMENT = 512  # Each output starts where PyTorch's allocator could have put it.
SLOW_IDS, SLOW_BYTES = 2**16, 2**24  # From either on, a few rounds give a steady time.
# A point is listed when Rowpool is slower by more than both.
SLOWER_RATIO, SLOWER_MICROSECONDS = 1.1, 0.3


@dataclass(frozen=True)
class Sweep:
    """Every input is a view of one buffer, and every output of another."""

    summary: str = "index_select over row sizes and id counts; runs only when named"
    buffer_bytes: int = 2**30
    most_ids: int = 2**20

    @property
    def id_counts(self) -> list[int]:
        return [2**power for power in range(0, self.most_ids.bit_length(), 2)]

    def shrunk(self, *, rows_by: int, batch_by: int) -> Self:
        buffer_bytes = max(2, self.buffer_bytes // rows_by // WIDEST_ROW) * WIDEST_ROW
        return replace(self, buffer_bytes=buffer_bytes, most_ids=max(1, self.most_ids // batch_by))

    def bytes_needed(self) -> int:
        """The two buffers, and as much again for a check."""
        return 4 * self.buffer_bytes


def _measure(name: str, work: Sweep, options: Options) -> Iterator[Result]:
    if "forward" not in options.phases:
        return
    inputs = torch.empty(work.buffer_bytes, dtype=torch.uint8, device=options.device)
    inputs.random_(1, 256)
    outputs = torch.empty_like(inputs)
    too_large = f"outputs above {work.buffer_bytes / 2**20:.4g} MiB"
    for row_bytes, element_bytes in ROWS:
        source = _as_rows(inputs, len(inputs) // row_bytes, row_bytes, element_bytes)
        for count in work.id_counts:
            point = Point(row_bytes, element_bytes, count)
            if count * row_bytes > len(outputs):
                yield Result(name, "forward", ROWPOOL, "skipped", note=too_large, point=point)
            else:
                for result in _measure_point(point, source, outputs, options):
                    yield replace(result, workload=name, point=point)


def _measure_point(
    point: Point, source: torch.Tensor, buffer: torch.Tensor, options: Options
) -> Iterator[Result]:
    """A round has fewer batches when the buffer cannot hold an output for each."""
    size = point.ids * point.row_bytes
    starts = range(0, len(buffer) - size + 1, size + -size % ALIGNMENT)[:BATCHES]
    outputs = [
        _as_rows(buffer[start:], point.ids, point.row_bytes, point.element_bytes)
        for start in starts
    ]
    batches = [torch.randint(len(source), (point.ids,), device=options.device) for _ in starts]
    check = partial(check_gathered, source, 0, batches)
    slow = point.ids >= SLOW_IDS or size >= SLOW_BYTES
    for who, library in libraries(options, torch).items():
        calls = [
            partial(library.index_select, source, 0, ids, out=output)
            for ids, output in zip(batches, outputs, strict=True)
        ]
        checked = partial(checked_forward, calls, check, options.device, slow=slow)
        yield time_checked(str(point), "forward", who, checked, host=False)


def _as_rows(buffer: torch.Tensor, rows: int, row_bytes: int, element_bytes: int) -> torch.Tensor:
    return buffer[: rows * row_bytes].view(INTEGER_OF_SIZE[element_bytes]).view(rows, -1)


def tabulate(results: list[Result]) -> list[str]:
    """A grid of PyTorch's time over Rowpool's, and the points where Rowpool is clearly slower."""
    ours = {one.point: one for one in results if one.point and one.contender == ROWPOOL}
    theirs = {one.point: one.microseconds for one in results if one.contender == TORCH}
    if not ours:
        return []
    grid: dict[str, list[str]] = {}
    slower = []
    for point, result in ours.items():
        time, peer = result.microseconds, theirs.get(point)
        if time is None or (theirs and peer is None):
            cell = "-" if result.status == "skipped" else "FAILED"
        else:
            cell = f"{peer / time:.2f}" if peer else format_time(time)
        if time and peer and time > max(peer * SLOWER_RATIO, peer + SLOWER_MICROSECONDS):
            slower.append(f"  {point}: {time:.2f} us, {TORCH} {peer:.2f}")
        grid.setdefault(f"{point.row_bytes}/{point.element_bytes}", []).append(cell)
    counts = dict.fromkeys(str(point.ids) for point in ours)
    lines = align([["ids", *counts], *([row, *cells] for row, cells in grid.items())], gap=1)
    legend = "by bytes of a row/of an element"
    if not theirs:
        return [f"index_select, us a call, {legend}", *lines]
    margin = f"more than {SLOWER_RATIO - 1:.0%} and {SLOWER_MICROSECONDS} us slower"
    verdict = f"{len(slower)} of {len(theirs)} points are {margin} than {TORCH}"
    return [f"index_select, {TORCH}'s time over {ROWPOOL}'s, {legend}", *lines, verdict, *slower]


FAMILY = Family({NAME: Sweep()}, _measure, tabulate)
