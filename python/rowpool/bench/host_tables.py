"""The H workload: training tables that lie in host memory, with and without a cache."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rowpool.bench.family import Family, Options
from rowpool.bench.limit import link_bandwidths
from rowpool.bench.memory import free_bytes, release_memory
from rowpool.bench.report import ROWPOOL, CacheUse, Result, align, tabulate
from rowpool.bench.workloads import WORKLOADS, Workload, draw_batches, draw_gradient, join
from rowpool.nn import CacheCounts, EmbeddingTables

STEPS = 200  # The first half fills the cache, and the second is timed.
CACHE_FRACTION = 0.1
PIPELINED, UNCACHED, ON_DEVICE = "prefetched", "no cache", "on device"
_CACHED = {"host_tables": True, "cache_fraction": CACHE_FRACTION}
_PLACEMENTS: dict[str, dict[str, Any]] = {
    ROWPOOL: _CACHED,
    PIPELINED: _CACHED,
    UNCACHED: {"host_tables": True},
}

Inputs = tuple[Tensor, Tensor]


class _Training:
    """One run over all the batches, from the same first rows."""

    def __init__(self, work: Workload, device: torch.device, **placement: Any) -> None:
        shapes = [(table.rows, table.dim) for table in work.tables]
        self.tables = EmbeddingTables(
            shapes, optimizer=work.optimizer, dtype=work.dtype, seed=0, device=device, **placement
        )
        torch.manual_seed(0)
        for table in range(len(shapes)):
            self.tables.weight(table).uniform_(-1, 1)
        self._device = device
        self._checksums: list[Tensor] = []

    def run(self, batches: list[Inputs], gradient: Tensor, pipelined: bool = False) -> None:
        side = torch.cuda.Stream(priority=-1) if pipelined else None
        half = len(batches) // 2
        for step, batch in enumerate(batches):
            if step == half:
                before, start = self.tables.cache_counts(), self._now()
            if side is not None and step + 1 < len(batches):
                with torch.cuda.stream(side):
                    self.tables.prefetch(*batches[step + 1])
            output = self.tables(*batch)
            output.backward(gradient)
            if step < half or step + 1 == len(batches):
                self._checksums.append(output.detach().view(torch.int32).sum())
        self.steps = len(batches) - half
        self.microseconds = (self._now() - start) * 1e6 / self.steps
        self.counts = CacheCounts(*map(int.__sub__, self.tables.cache_counts(), before))

    def difference_from(self, other: "_Training") -> str | None:
        for step, pair in enumerate(zip(self._checksums, other._checksums, strict=True)):
            if not torch.equal(*pair):
                return f"checked output {step} differs"
        for table in range(len(self.tables.shapes)):
            own, theirs = (
                {"weight": one.tables.weight(table), **one.tables.optimizer_state(table)}
                for one in (self, other)
            )
            for name, values in own.items():
                if not torch.equal(values, theirs[name]):
                    return f"the {name} of table {table} differs"
        return None

    def cache_use(self, row_bytes: int) -> CacheUse | None:
        """A row that stays on the host is read by forward, and read and written by the update."""
        _, misses, overflows, write_backs = counts = self.counts
        if not any(counts):
            return None
        rate = row_bytes / self.steps / self.microseconds / 1e3
        rates = (misses + 2 * overflows) * rate, (write_backs + overflows) * rate
        links = [one / 1e3 for one in link_bandwidths(self._device)]
        return CacheUse(*[counts.hit_rate, *(n / self.steps for n in counts), *rates, *links])

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


def _measure(name: str, work: Workload, options: Options) -> Iterator[Result]:
    if "step" not in options.phases:
        return
    device, result = options.device, partial(Result, name, "step", method="eager")
    needs, free = 2 * work.bytes_needed() / 1e9, free_bytes(torch.device("cpu")) / 1e9
    if needs > free:
        note = f"{name} needs {needs:.1f} GB on the host and {free:.1f} GB are free; try --shrink"
        yield result(ROWPOOL, "skipped", note=note)
        return
    batches = list(map(join, draw_batches(work, device, STEPS)))
    gradient = draw_gradient(work, device)
    reference = _Training(work, device)
    reference.run(batches, gradient)
    for who, placement in _PLACEMENTS.items():
        if who == PIPELINED and device.type != "cuda":
            continue
        training = _Training(work, device, **placement)
        training.run(batches, gradient, pipelined=who == PIPELINED)
        if difference := training.difference_from(reference):
            yield result(who, "failed", note=f"{name}: {difference} from the device's")
        else:
            use = training.cache_use(work.row_stride(work.dims[0]))
            yield result(who, "ok", training.microseconds, cache=use)
        del training
        release_memory()
    yield result(ON_DEVICE, "ok", reference.microseconds)


def _tabulate(results: list[Result]) -> list[str]:
    heading = ["rows a step", "hit rate", "hits", "misses", "overflows", "write-backs"]
    cells = [[*heading, "GB/s read", "GB/s written"]]
    for one in results:
        if use := one.cache:
            counts = (use.hits, use.misses, use.overflows, use.write_backs)
            flows = [(use.read, use.link_read), (use.written, use.link_written)]
            shares = [f"{rate:.1f} of {link:.1f} ({rate / link:.0%})" for rate, link in flows]
            title = f"{one.workload} {one.contender}"
            cells.append([title, f"{use.hit_rate:.1%}", *(f"{n:.0f}" for n in counts), *shares])
    return tabulate(results) + (["", *align(cells, gap=3)] if len(cells) > 1 else [])


_T4 = replace(WORKLOADS["T4"], summary="T4 in host memory, with a cache of a tenth of its rows")
FAMILY = Family({"H1": _T4}, _measure, _tabulate)
