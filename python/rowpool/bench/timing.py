"""How calls are timed, whatever they compute."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

import torch

ROUNDS = 21
FEW_ROUNDS = 7  # For calls that take milliseconds.
FEWEST_ROUNDS = 3
SECONDS_FOR_MORE_ROUNDS = 1.0
SECONDS_FOR_ANY_ROUNDS = 8.0
# Clock cycles for which the GPU idles while the host runs ahead: about 2 ms and 20 ms.
HEAD_START_CYCLES = 4_000_000
PROBE_CYCLES = 40_000_000

Output = TypeVar("Output")

_thread_counts: ContextVar[Sequence[int]] = ContextVar("thread_counts", default=())


@contextmanager
def timing_on_threads(counts: Sequence[int]) -> Iterator[None]:
    """A Round is then prepared and checked once, on the most threads, and timed on each count."""
    token = _thread_counts.set(counts)
    try:
        with _on_threads(max(counts)):
            yield
    finally:
        _thread_counts.reset(token)


@contextmanager
def _on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _keeping_garbage() -> Iterator[None]:
    """An earlier graph may lie in a dead cycle, and destroying it would fail a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Round(Generic[Output]):
    """Calls that run one after another: on a GPU, if `capturable`, as one CUDA graph.

    Making a Round may run the calls, to warm them up. Once it has run, `outputs` holds the last
    call's output or, with `keep_outputs`, every call's, so that no two share their memory.
    """

    def __init__(
        self,
        calls: Sequence[Callable[[], Output]],
        device: torch.device,
        capturable: bool = True,
        *,
        keep_outputs: bool = False,
        slow: bool = False,
    ) -> None:
        self.outputs: list[Output] = []
        self.device = device
        self._calls = calls
        self._dropped = 0 if keep_outputs else len(calls) - 1
        self._rounds = min(ROUNDS, FEW_ROUNDS) if slow else ROUNDS
        self._graph = self._capture() if capturable and device.type == "cuda" else None

    @property
    def method(self) -> str:
        return "eager" if self._graph is None else "graph"

    def run(self) -> None:
        if self._graph is None:
            self._call_each()
        else:
            self._graph.replay()

    def microseconds(self) -> float:
        """The median time of a round, divided by its calls."""
        if self.device.type != "cuda":
            return self._wall_microseconds(self._call_each)
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(self._rounds + 1)]
        self.run()
        if self._graph is not None:  # A short graph ends sooner than the host can launch the next.
            torch.cuda._sleep(HEAD_START_CYCLES)
        for mark in marks:
            self.run()
            mark.record()
        torch.cuda.synchronize()
        rounds = [marks[k].elapsed_time(marks[k + 1]) for k in range(self._rounds)]
        return float(statistics.median(rounds)) * 1e3 / len(self._calls)

    def microseconds_by_threads(self) -> dict[int, float]:
        """On the CPU, for each count of `timing_on_threads`."""
        times = {}
        for count in _thread_counts.get() or [torch.get_num_threads()]:
            with _on_threads(count):
                times[count] = self.microseconds()
        return times

    def host_microseconds(self) -> float:
        """The median time until an eager call returns, which on a GPU is before its work ends."""
        return self._wall_microseconds(lambda: _call_and_drop(self._calls))

    def _wall_microseconds(self, run: Callable[[], None]) -> float:
        times: list[float] = []
        while sum(times) < SECONDS_FOR_ANY_ROUNDS and len(times) < (
            self._rounds if sum(times) < SECONDS_FOR_MORE_ROUNDS else FEWEST_ROUNDS
        ):
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
            if self.device.type == "cuda":  # A full launch queue would block the host.
                torch.cuda.synchronize()
        return statistics.median(times) * 1e6 / len(self._calls)

    def _call_each(self) -> None:
        self.outputs.clear()
        _call_and_drop(self._calls[: self._dropped])
        self.outputs.extend(call() for call in self._calls[self._dropped :])

    def _capture(self) -> torch.cuda.CUDAGraph:
        """Avoids torch.cuda.graph, which empties the allocator's cache: too slow for a sweep."""
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), _keeping_garbage():
            self._call_each()
            torch.cuda.synchronize()
            graph.capture_begin()
            try:
                self._call_each()
            finally:
                graph.capture_end()
        return graph


def waits_for_device(call: Callable[[], object]) -> bool:
    """Whether `call` blocks until the GPU is done, in which case no graph can hold it.

    A failed capture can leave CUDA unusable, so this queues a pause and sees if `call` outlasts it.
    """

    def outlasts_a_pause() -> bool:
        pause_ended = torch.cuda.Event()
        torch.cuda._sleep(PROBE_CYCLES)
        pause_ended.record()
        call()
        return bool(pause_ended.query())

    call()  # Loading kernels and allocating memory may wait, but only the first time.
    return outlasts_a_pause() and outlasts_a_pause()  # Once could be a busy host.


def _call_and_drop(calls: Sequence[Callable[[], object]]) -> None:
    for call in calls:
        call()
