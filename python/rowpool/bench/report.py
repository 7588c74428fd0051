"""Results as a table and as JSON."""

import json
import platform
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import torch

LIMIT = "limit"
PACKAGES = ("rowpool", "torch", "fbgemm_gpu", "triton")


@dataclass(frozen=True)
class Result:
    workload: str
    phase: str
    contender: str
    status: Literal["ok", "failed", "missing", "skipped"]  # A contender's "ok" has been checked.
    microseconds: float | None = None
    host_microseconds: float | None = None  # Of an eager call, on a GPU.
    method: str | None = None  # "graph" or "eager".
    note: str | None = None


def describe_machine(device: torch.device) -> dict[str, Any]:
    """The device, and the versions of the packages that the run loaded."""
    loaded = filter(None, map(sys.modules.get, PACKAGES))
    versions = {module.__name__: str(module.__version__) for module in loaded}
    return {
        "device": str(device),
        "device_name": torch.cuda.get_device_name(device) if device.type == "cuda" else _cpu_name(),
        "threads": torch.get_num_threads(),
        "versions": {**versions, "python": platform.python_version()},
    }


def format_json(setting: dict[str, Any], results: list[Result]) -> str:
    return json.dumps({**setting, "results": [asdict(result) for result in results]}, indent=2)


def format_table(setting: dict[str, Any], results: list[Result]) -> str:
    """One line for each workload and phase. Ratios are to the first contender's time."""
    lines: dict[str, list[Result]] = {}
    for result in results:
        lines.setdefault(f"{result.workload} {result.phase}", []).append(result)
    names = list(dict.fromkeys(result.contender for result in results))
    cells = [["us a call", *names]]
    cells += [[title, *(_cell(one, line[0]) for one in line)] for title, line in lines.items()]
    if any(result.host_microseconds for result in results):
        cells[0].append(f"{names[0]} host")
        for row, line in zip(cells[1:], lines.values(), strict=True):
            row.append(f"{line[0].host_microseconds:.1f}" if line[0].host_microseconds else "")
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    table = [
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    ]
    notes = dict.fromkeys(
        f"{one.contender} {one.status}: {one.note}" for one in results if one.note
    )
    return "\n".join([*_heading(setting), "", *table, *([""] if notes else []), *notes])


def _heading(setting: dict[str, Any]) -> list[str]:
    facts = [setting["device_name"]]
    if setting["device"] == "cpu":
        facts.append(f"{setting['threads']} threads")
    facts += [f"{what} divided by {by}" for what, by in setting["divisors"].items() if by > 1]
    if setting["copy_gb_per_second"]:
        facts.append(f"copies at {setting['copy_gb_per_second']:.0f} GB/s")
    versions = [f"{name} {version}" for name, version in setting["versions"].items()]
    return [", ".join(facts), ", ".join(versions)]


def _cell(result: Result, first: Result) -> str:
    if result.microseconds is None:
        return "FAILED" if result.status == "failed" else result.status
    text = f"{result.microseconds:.1f}"
    if result.method == "eager" and first.method == "graph":
        text = f"eager {text}"
    if result is not first and first.microseconds:
        text += f" ({result.microseconds / first.microseconds:.2f}x)"
    return text


def _cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
