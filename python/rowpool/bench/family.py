"""What a family of workloads gives the command, and the steps that all families share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar

import torch

from rowpool.bench import quoted
from rowpool.bench.memory import free_bytes, release_memory
from rowpool.bench.reference import MismatchError
from rowpool.bench.report import ROWPOOL, Result, tabulate
from rowpool.bench.timing import Round

PHASES = ("forward", "step")


@dataclass(frozen=True)
class Options:
    device: torch.device
    phases: Sequence[str]
    peers: bool
    limit: bool
    rows_by: int
    batch_by: int
    other_routes: bool = True  # Rowpool's other ways to the same kernel, such as an adapter.

    @property
    def is_as_quoted(self) -> bool:
        """Whether times that were measured elsewhere apply to this run."""
        is_whole = self.device.type == "cuda" and self.rows_by == 1
        return is_whole and torch.cuda.get_device_name(self.device) == quoted.DEVICE


class Shape(Protocol):
    @property
    def summary(self) -> str: ...

    def shrunk(self, *, rows_by: int, batch_by: int) -> Self: ...

    def bytes_needed(self) -> int: ...


Work = TypeVar("Work", bound=Shape)


@dataclass(frozen=True)
class Family(Generic[Work]):
    workloads: Mapping[str, Work]
    measure: Callable[[str, Work, Options], Iterator[Result]]
    tabulate: Callable[[list[Result]], list[str]] = tabulate

    def run(self, name: str, options: Options) -> Iterator[Result]:
        work = self.workloads[name].shrunk(rows_by=options.rows_by, batch_by=options.batch_by)
        release_memory()
        needs, free = work.bytes_needed() / 1e9, free_bytes(options.device) / 1e9
        if needs > free:
            note = f"{name} needs {needs:.1f} GB and {free:.1f} GB are free; try --shrink"
            for phase in options.phases:
                yield Result(name, phase, ROWPOOL, "skipped", note=note)
            return
        torch.manual_seed(0)
        yield from self.measure(name, work, options)
        if options.peers and options.is_as_quoted:
            yield from (one for one in quoted.results(name) if one.phase in options.phases)


def tabulate_with_summaries(workloads: Mapping[str, Shape], results: list[Result]) -> list[str]:
    return tabulate(
        [replace(one, phase=f"{one.phase}: {workloads[one.workload].summary}") for one in results]
    )


def time_checked(
    name: str, phase: str, contender: str, checked: Callable[[], Round[Any]], *, host: bool = True
) -> Result:
    """Times the Round that `checked` returns, unless it finds a wrong value."""
    try:
        calls = checked()
    except MismatchError as error:
        return Result(name, phase, contender, "failed", note=f"{name} {phase}: {error}")
    if calls.device.type == "cpu":
        times = calls.microseconds_by_threads()
        time = times[max(times)]
        return Result(name, phase, contender, "ok", time, method=calls.method, by_threads=times)
    time = calls.microseconds()
    host_time = calls.host_microseconds() if host else None
    return Result(name, phase, contender, "ok", time, host_time, calls.method)
