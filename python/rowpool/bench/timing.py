"""How calls are timed, whatever they compute."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch

ROUNDS = 21
FEWEST_ROUNDS = 3
SECONDS_FOR_MORE_ROUNDS = 1.0

Output = TypeVar("Output")


class Round(Generic[Output]):
    """Calls that run one after another: on a GPU, if `capturable`, as one CUDA graph.

    Making a Round may run the calls, to warm them up.
    """

    output: Output  # Of the last call, once the round has run.

    def __init__(
        self, calls: Sequence[Callable[[], Output]], device: torch.device, capturable: bool = True
    ) -> None:
        self._calls = calls
        self._device = device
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
        if self._device.type != "cuda":
            return self.host_microseconds()
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
        self.run()
        for mark in marks:  # Each is queued behind a round, so the device never waits for a launch.
            self.run()
            mark.record()
        torch.cuda.synchronize()
        rounds = [marks[k].elapsed_time(marks[k + 1]) for k in range(ROUNDS)]
        return float(statistics.median(rounds)) * 1e3 / len(self._calls)

    def host_microseconds(self) -> float:
        """The median time until an eager call returns, which on a GPU is before its work ends."""
        rounds: list[float] = []
        while len(rounds) < (ROUNDS if sum(rounds) < SECONDS_FOR_MORE_ROUNDS else FEWEST_ROUNDS):
            start = time.perf_counter()
            self._call_each()
            rounds.append(time.perf_counter() - start)
            if self._device.type == "cuda":  # A full launch queue would block the host.
                torch.cuda.synchronize()
        return statistics.median(rounds) * 1e6 / len(self._calls)

    def _call_each(self) -> None:
        for call in self._calls[:-1]:
            call()
        self.output = self._calls[-1]()

    def _capture(self) -> torch.cuda.CUDAGraph:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._call_each()
        with torch.cuda.graph(graph, stream=stream):  # Waits for the warm-up first.
            self._call_each()
        return graph
