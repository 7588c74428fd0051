"""Checks in float64. They copy only the rows that a batch touches, since tables can fill a card."""

from collections.abc import Callable, Sequence

import torch

from rowpool.bench.peers import EPSILON, LEARNING_RATE, Contender
from rowpool.bench.workloads import Bags, Batch

# Room for float32 sums of values near 1. One id more or less in a sum is far outside it.
SUM_TOLERANCE = 1e-4
STATE_TOLERANCE = 1e-3
# A step must leave other rows alone: so many are watched at the start of each table.
BYSTANDERS = 1024


class MismatchError(Exception):
    """A result differs from the reference."""


def check_forward(tables: Contender, batch: Batch, outputs: Sequence[torch.Tensor]) -> None:
    for number, (weight, bags) in enumerate(zip(tables.weights, batch, strict=True)):
        expected = _sum_into(len(bags.lengths), _bag_of_each_id(bags), weight[bags.ids])
        _compare(f"the output of table {number}", outputs[number], expected)


def check_step(
    tables: Contender, batch: Batch, gradient: torch.Tensor, step: Callable[[], None]
) -> None:
    """Runs `step`, which must train once on `batch`."""
    before = []
    for weight, state, bags in zip(tables.weights, tables.states, batch, strict=True):
        bystanders = torch.arange(min(BYSTANDERS, len(weight)), device=weight.device)
        rows = torch.cat([bags.ids, bystanders]).unique()
        before.append((rows, weight[rows], state[rows]))
    step()
    gradients = torch.split(gradient, [weight.shape[1] for weight in tables.weights], dim=1)
    for number, (bags, (rows, weight, state)) in enumerate(zip(batch, before, strict=True)):
        per_id = gradients[number][_bag_of_each_id(bags)]
        summed = _sum_into(len(rows), torch.searchsorted(rows, bags.ids), per_id)
        new_state = state + summed.square().mean(1)
        new_weight = weight - LEARNING_RATE * summed / (new_state.sqrt() + EPSILON)[:, None]
        actual_state = tables.states[number][rows]
        _compare(f"the state of table {number}", actual_state, new_state, STATE_TOLERANCE)
        _compare(f"the rows of table {number}", tables.weights[number][rows], new_weight)


def _bag_of_each_id(bags: Bags) -> torch.Tensor:
    return torch.repeat_interleave(bags.lengths)


def _sum_into(count: int, targets: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    sums = values.new_zeros((count, values.shape[1]), dtype=torch.float64)
    return sums.index_add_(0, targets, values.double())


def _compare(
    what: str, actual: torch.Tensor, expected: torch.Tensor, relative: float = 0.0
) -> None:
    relative += torch.finfo(actual.dtype).eps  # Stochastic rounding errs by up to a whole unit.
    wrong = ~torch.isclose(actual.double(), expected, rtol=relative, atol=SUM_TOLERANCE)
    if wrong.any():
        raise MismatchError(
            f"{int(wrong.sum())} of {wrong.numel()} values are wrong in {what}, "
            f"such as {float(actual[wrong][0]):.6g} for {float(expected[wrong][0]):.6g}"
        )
