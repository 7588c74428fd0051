"""Results as a table and as JSON."""

import json
import os
import platform
import statistics
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch

ROWPOOL, TORCH, FBGEMM, LIMIT = "rowpool", "torch", "fbgemm_gpu", "limit"
ADAPTER = "compat"
PACKAGES = ("rowpool", "torch", "fbgemm_gpu", "triton")


@dataclass(frozen=True)
class Point:
    """A place in the sweep."""

    row_bytes: int
    element_bytes: int
    ids: int

    def __str__(self) -> str:
        return f"{self.ids} ids, {self.row_bytes}-byte rows of {self.element_bytes}-byte elements"


@dataclass(frozen=True)
class CacheUse:
    hit_rate: float
    # Distinct rows a step.
    hits: float
    misses: float
    overflows: float
    write_backs: float
    # In GB/s: the rows that crossed the host's link, and what a plain copy reaches.
    read: float
    written: float
    link_read: float
    link_written: float


@dataclass(frozen=True)
class Result:
    workload: str
    phase: str
    contender: str
    # A contender's "ok" has been checked. A "quoted" time was not measured in this run.
    status: Literal["ok", "failed", "missing", "skipped", "quoted"]
    microseconds: float | None = None
    host_microseconds: float | None = None  # Of an eager call, on a GPU.
    method: str | None = None  # "graph" or "eager".
    note: str | None = None
    point: Point | None = None
    ids: int | None = None  # In a call, where times are compared by the id.
    cache: CacheUse | None = None
    by_threads: dict[int, float] | None = None  # On the CPU. `microseconds` is on the most.

    def on_threads(self, count: int) -> "Result":
        return replace(self, microseconds=self.by_threads[count]) if self.by_threads else self


def describe_machine(device: torch.device) -> dict[str, Any]:
    """The device, and the versions of the packages that the run loaded."""
    loaded = filter(None, map(sys.modules.get, PACKAGES))
    versions = {module.__name__: str(module.__version__) for module in loaded}
    return {
        "device": str(device),
        "device_name": torch.cuda.get_device_name(device) if device.type == "cuda" else _cpu_name(),
        "threads": torch.get_num_threads(),
        "huge_pages": _who_has_huge_pages(),
        "versions": {**versions, "python": platform.python_version()},
    }


def format_json(setting: dict[str, Any], results: list[Result]) -> str:
    return json.dumps({**setting, "results": [asdict(result) for result in results]}, indent=2)


def format_text(setting: dict[str, Any], tables: list[list[str]], results: list[Result]) -> str:
    notes = dict.fromkeys(
        f"{one.contender} {one.status}: {one.note}" for one in results if one.note
    )
    parts = [heading(setting), *tables, list(notes) if results else ["Nothing has that phase."]]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def tabulate(results: list[Result]) -> list[str]:
    """One line for each workload and phase. Ratios are to Rowpool's time."""
    lines: dict[str, dict[str, Result]] = {}
    for result in results:
        lines.setdefault(f"{result.workload} {result.phase}", {})[result.contender] = result
    names = dict.fromkeys(one.contender for one in results)
    hosts = dict.fromkeys(one.contender for one in results if one.host_microseconds)
    cells = [["us a call", *names, *(f"{name} host" for name in hosts)]]
    for title, line in lines.items():
        times = [_cell(line[name], line[ROWPOOL]) if name in line else "" for name in names]
        host_times = [line[name].host_microseconds if name in line else None for name in hosts]
        cells.append([title, *times, *(f"{time:.1f}" if time else "" for time in host_times)])
    return align(cells, gap=3)


def tabulate_with_means(results: list[Result]) -> list[str]:
    """The usual table, and for each phase the geometric mean of each peer's ratios."""
    ours = {(one.workload, one.phase): one for one in results if one.contender == ROWPOOL}
    ratios: dict[str, dict[str, list[float]]] = {}
    for one in results:
        own = ours[one.workload, one.phase].microseconds
        if one.contender not in (ROWPOOL, LIMIT) and one.microseconds and own:
            of_phase = ratios.setdefault(one.phase, {})
            of_phase.setdefault(one.contender, []).append(one.microseconds / own)
    lines = tabulate(results)
    for phase, of_phase in ratios.items():
        means = [
            f"{name} {statistics.geometric_mean(some):.2f}x of {len(some)}"
            for name, some in of_phase.items()
            if len(some) > 1
        ]
        if means:
            lines.append(f"{phase}, geometric mean: {', '.join(means)}")
    return lines


def align(cells: list[list[str]], gap: int) -> list[str]:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return [(" " * gap).join(row).rstrip() for row in rows]


def format_time(microseconds: float) -> str:
    return f"{microseconds:.{2 if microseconds < 10 else 1}f}"


def heading(setting: dict[str, Any]) -> list[str]:
    facts = [setting["device_name"]]
    if setting["device"] == "cpu":
        facts.append(f"{setting['threads']} thread{'s' if setting['threads'] > 1 else ''}")
        facts.append(f"huge pages for {setting['huge_pages']}")
    facts += [f"{what} divided by {by}" for what, by in setting["divisors"].items() if by > 1]
    if setting["copy_gb_per_second"]:
        facts.append(f"copies at {setting['copy_gb_per_second']:.0f} GB/s")
    versions = [f"{name} {version}" for name, version in setting["versions"].items()]
    return [", ".join(facts), ", ".join(versions)]


def _cell(result: Result, first: Result) -> str:
    if result.microseconds is None:
        return "FAILED" if result.status == "failed" else result.status
    text = format_time(result.microseconds)
    if result.method == "eager" and first.method == "graph":
        text = f"eager {text}"
    if result is not first and first.microseconds:
        text += f" ({result.microseconds / first.microseconds:.2f}x)"
    return text


def _who_has_huge_pages() -> str:
    """Rowpool asks for them, and PyTorch's allocator only under THP_MEM_ALLOC_ENABLE=1."""
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    mode = setting.read_text() if setting.exists() else "[never]"
    if "[never]" in mode:
        return "none"
    return "all" if "[always]" in mode or os.environ.get("THP_MEM_ALLOC_ENABLE") == "1" else ROWPOOL


def _cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
