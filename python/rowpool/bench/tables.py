"""Times and checks one table workload."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from rowpool.bench.limit import measure_limits
from rowpool.bench.memory import free_bytes, release_memory
from rowpool.bench.peers import Contender, MissingError
from rowpool.bench.reference import MismatchError, check_forward, check_step
from rowpool.bench.report import LIMIT, Result
from rowpool.bench.timing import Round
from rowpool.bench.workloads import (
    MEAN_JAGGED_LENGTH,
    Batch,
    Workload,
    draw_batches,
    draw_gradient,
)

PHASES = ("forward", "step")


def measure_workload(
    name: str,
    work: Workload,
    device: torch.device,
    *,
    phases: Sequence[str],
    contenders: Sequence[type[Contender]],
    limit: bool,
) -> Iterator[Result]:
    """One result for each phase of each contender, and of the limit."""
    release_memory()
    needed, free = _bytes_needed(work), free_bytes(device)
    if needed > free:
        note = f"{name} needs {needed / 1e9:.1f} GB and {free / 1e9:.1f} GB are free; try --shrink"
        for who in [contender.name for contender in contenders] + [LIMIT] * limit:
            yield from (Result(name, phase, who, "skipped", note=note) for phase in phases)
        return
    torch.manual_seed(0)
    batches, gradient = draw_batches(work, device), draw_gradient(work, device)
    for contender in contenders:
        try:
            yield from _measure(name, contender(work, device), phases, batches, gradient)
        except MissingError as error:
            for phase in phases:
                yield Result(name, phase, contender.name, "missing", note=str(error))
        release_memory()
    if limit:
        limits = measure_limits(work, batches, device)
        yield from (Result(name, phase, LIMIT, "ok", limits[phase]) for phase in phases)


def _bytes_needed(work: Workload) -> int:
    """One copy of the tables and their state, and four of the rows that a batch looks up."""
    stored = sum(rows * (dim * work.dtype.itemsize + 4) for rows, dim, _ in work.tables)
    looked_up = sum(dim * (length or MEAN_JAGGED_LENGTH) for _, dim, length in work.tables)
    return stored + 4 * work.batch_size * looked_up * torch.float32.itemsize


def _measure(
    name: str,
    tables: Contender,
    phases: Sequence[str],
    batches: list[Batch],
    gradient: torch.Tensor,
) -> Iterator[Result]:
    for weight, state in zip(tables.weights, tables.states, strict=True):
        weight.uniform_(-1, 1)
        state.uniform_(0.5, 1.5)
    for phase in phases:
        try:
            with torch.set_grad_enabled(phase == "step"):
                prepare = _checked_step if phase == "step" else _checked_forward
                calls = prepare(tables, batches, gradient)
                time = calls.microseconds()
                host_time = calls.host_microseconds() if gradient.is_cuda else None
            result = Result(name, phase, tables.name, "ok", time, host_time, calls.method)
        except MismatchError as error:
            result = Result(name, phase, tables.name, "failed", note=f"{name} {phase}: {error}")
        yield result


def _checked_forward(tables: Contender, batches: list[Batch], gradient: torch.Tensor) -> Round[Any]:
    calls = Round([tables.forward_call(batch) for batch in batches], gradient.device)
    calls.run()
    check_forward(tables, batches[-1], tables.split_output(calls.output))
    return calls


def _checked_step(tables: Contender, batches: list[Batch], gradient: torch.Tensor) -> Round[Any]:
    calls = [tables.step_call(batch, gradient) for batch in batches]
    first = Round(calls[:1], gradient.device, tables.step_is_capturable)
    check_step(tables, batches[0], gradient, first.run)
    return Round(calls, gradient.device, tables.step_is_capturable)
