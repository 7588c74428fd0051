"""The T workloads: many tables in one call, with the update fused into backward."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from rowpool.bench.family import Family, Options, time_checked
from rowpool.bench.limit import measure_limits
from rowpool.bench.memory import release_memory
from rowpool.bench.peers import PEERS, Contender, MissingError, Rowpool
from rowpool.bench.reference import check_forward, check_step
from rowpool.bench.report import LIMIT, Result, tabulate_with_means
from rowpool.bench.timing import Round
from rowpool.bench.workloads import WORKLOADS, Batch, Workload, draw_batches, draw_gradient


def _measure(name: str, work: Workload, options: Options) -> Iterator[Result]:
    device, phases = options.device, options.phases
    batches, gradient = draw_batches(work, device), draw_gradient(work, device)
    contenders: list[type[Contender]] = [Rowpool, *PEERS] if options.peers else [Rowpool]
    for contender in contenders:
        try:
            yield from _measure_tables(name, contender(work, device), phases, batches, gradient)
        except MissingError as error:
            for phase in phases:
                yield Result(name, phase, contender.name, "missing", note=str(error))
        release_memory()
    if options.limit:
        limits = measure_limits(work, batches, device)
        yield from (Result(name, phase, LIMIT, "ok", limits[phase]) for phase in phases)


def _measure_tables(
    name: str,
    tables: Contender,
    phases: Sequence[str],
    batches: list[Batch],
    gradient: torch.Tensor,
) -> Iterator[Result]:
    for weight in tables.weights:
        weight.uniform_(-1, 1)
    return measure_phases(name, tables, phases, batches, gradient)


def measure_phases(
    name: str,
    tables: Contender,
    phases: Sequence[str],
    batches: list[Batch],
    gradient: torch.Tensor,
    *,
    brief: bool = False,
) -> Iterator[Result]:
    """Of tables that have their rows. A brief timing has few rounds, and no host time."""
    for state in tables.states:
        for values in state.values():
            values.uniform_(0.5, 1.5)
    for phase in phases:
        prepare = _checked_step if phase == "step" else _checked_forward
        checked = partial(prepare, tables, batches, gradient, brief)
        with torch.set_grad_enabled(phase == "step"):
            result = time_checked(name, phase, tables.name, checked, host=not brief)
        yield result


def _checked_forward(
    tables: Contender, batches: list[Batch], gradient: torch.Tensor, brief: bool
) -> Round[Any]:
    calls = Round([tables.forward_call(batch) for batch in batches], gradient.device, slow=brief)
    calls.run()
    check_forward(tables, batches[-1], tables.split_output(calls.outputs[-1]))
    return calls


def _checked_step(
    tables: Contender, batches: list[Batch], gradient: torch.Tensor, brief: bool
) -> Round[Any]:
    calls = [tables.step_call(batch, gradient) for batch in batches]
    first = Round(calls[:1], gradient.device, tables.step_is_capturable)
    check_step(tables, batches[0], gradient, first.run)
    return Round(calls, gradient.device, tables.step_is_capturable, slow=brief)


FAMILY = Family(WORKLOADS, _measure, tabulate_with_means)
