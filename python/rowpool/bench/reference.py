"""Checks. Sums are redone in float64 on only the rows in use, since tables can fill a card."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from rowpool.bench.peers import Contender
from rowpool.bench.rules import apply_rule
from rowpool.bench.workloads import Bags, Batch, QuantizedWorkload

# Room for float32 sums of values near 1. One id more or less in a sum is far outside it.
SUM_TOLERANCE = 1e-4
STATE_TOLERANCE = 1e-3
# A step must leave other rows alone: so many are watched at the start of each table.
BYSTANDERS = 1024
INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


class MismatchError(Exception):
    """A result differs from the reference."""


def check_forward(tables: Contender, batch: Batch, outputs: Sequence[torch.Tensor]) -> None:
    for number, (weight, bags) in enumerate(zip(tables.weights, batch, strict=True)):
        expected = _sum_into(len(bags.lengths), _bag_of_each_id(bags), weight[bags.ids])
        compare(f"the output of table {number}", outputs[number], expected)


def check_quantized(
    work: QuantizedWorkload,
    tables: Sequence[torch.Tensor],
    batch: Batch,
    output: torch.Tensor,
    error_per_id: float,
) -> None:
    """`tables` are the bytes of each table's rows."""
    if work.pooled:
        outputs = torch.split(output, work.dims, dim=1)
    else:
        outputs = torch.split(output, [len(bags.ids) for bags in batch])
    for number, (table, dim, bags) in enumerate(zip(tables, work.dims, batch, strict=True)):
        expected, room = _decode(table[bags.ids], dim, work.row_format), error_per_id
        if work.pooled:
            expected = _sum_into(len(bags.lengths), _bag_of_each_id(bags), expected)
            room *= int(bags.lengths.max())
        compare(f"the output of table {number}", outputs[number], expected, room=room)


def check_step(
    tables: Contender, batch: Batch, gradient: torch.Tensor, step: Callable[[], None]
) -> None:
    """Runs `step`, which must train once on `batch`."""
    before = []
    for weight, state, bags in zip(tables.weights, tables.states, batch, strict=True):
        bystanders = torch.arange(min(BYSTANDERS, len(weight)), device=weight.device)
        rows = torch.cat([bags.ids, bystanders]).unique()
        before.append((rows, weight[rows], {name: one[rows] for name, one in state.items()}))
    rule = partial(apply_rule, tables.work.optimizer, step=tables.steps_taken() + 1)
    step()
    gradients = tables.work.split(gradient)
    for number, (bags, (rows, weight, state)) in enumerate(zip(batch, before, strict=True)):
        places = torch.searchsorted(rows, bags.ids)
        summed = _sum_into(len(rows), places, gradients[number][_bag_of_each_id(bags)])
        exact_state = {name: one.double() for name, one in state.items()}
        new_weight, new_state = rule(weight.double(), summed, exact_state)
        touched = torch.zeros_like(rows, dtype=torch.bool).index_fill_(0, places, True)
        for name, actual in tables.states[number].items():
            expected = _where(touched, new_state[name], state[name])
            compare(f"the state of table {number}", actual[rows], expected, STATE_TOLERANCE)
        expected = _where(touched, new_weight, weight)
        compare(f"the rows of table {number}", tables.weights[number][rows], expected)


def check_gathered(
    source: torch.Tensor,
    dim: int,
    batches: Sequence[torch.Tensor],
    outputs: Sequence[torch.Tensor],
) -> None:
    """Bit for bit, against plain indexing. It waits for the device only once."""
    bits = source.view(INTEGER_OF_SIZE[source.itemsize])
    differs = []
    for ids, output in zip(batches, outputs, strict=True):
        expected = bits.movedim(dim, 0)[ids].movedim(0, dim)
        _expect_shape("the output", output, expected)
        differs.append((output.view(bits.dtype) != expected).any())
    wrong = [number for number, flag in enumerate(torch.stack(differs).tolist()) if flag]
    if wrong:
        raise MismatchError(f"the outputs of batches {wrong} are wrong")


@dataclass(frozen=True)
class PooledLookup:
    """One embedding_bag call. In every mode, a bag is the sum of its rows times some factors."""

    weight: torch.Tensor
    bags: Bags
    mode: str = "sum"
    per_sample_weights: torch.Tensor | None = None

    @property
    def inputs(self) -> list[torch.Tensor]:
        """The tensors that have a gradient."""
        return [one for one in (self.weight, self.per_sample_weights) if one is not None]

    def check_output(self, output: torch.Tensor) -> None:
        bag, rows = _bag_of_each_id(self.bags), self.weight[self.bags.ids]
        terms = rows * self._factors(bag, rows)
        _compare_sums("the output", output, partial(_sum_into, len(self.bags.lengths), bag), terms)

    def check_step(self, gradient: torch.Tensor, results: Sequence[torch.Tensor]) -> None:
        """`results` are the output, and the dense gradient of each of the inputs."""
        output, of_weight, *of_samples = results
        self.check_output(output)
        _expect_shape("the weight's gradient", of_weight, self.weight)
        bag, rows = _bag_of_each_id(self.bags), self.weight[self.bags.ids]
        used, place = self.bags.ids.unique(return_inverse=True)
        if of_weight.any(1).index_fill_(0, used, False).any():
            raise MismatchError("the weight's gradient is not zero in a row that no id names")
        terms = gradient[bag] * self._factors(bag, rows)
        by_row = partial(_sum_into, len(used), place)
        _compare_sums("the weight's gradient", of_weight[used], by_row, terms)
        for actual in of_samples:
            terms = gradient[bag].double() * rows
            _compare_sums("the per-sample weights' gradient", actual, lambda x: x.sum(1), terms)

    def _factors(self, bag: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """In float64: one for each id or, in max mode, for each id and column."""
        if self.per_sample_weights is not None:
            return self.per_sample_weights.double()[:, None]
        if self.mode == "sum":
            return torch.ones_like(bag, dtype=torch.float64)[:, None]
        if self.mode == "mean":
            return 1 / self.bags.lengths[bag].double()[:, None]

        def of_its_bag(reduction: str, values: torch.Tensor) -> torch.Tensor:
            per_bag = values.new_zeros(len(self.bags.lengths), values.shape[1])
            targets = bag[:, None].expand_as(values)
            return per_bag.scatter_reduce_(0, targets, values, reduction, include_self=False)[bag]

        position = torch.arange(len(bag), device=bag.device)[:, None]
        winners = torch.where(rows == of_its_bag("amax", rows), position, len(bag))
        return (position == of_its_bag("amin", winners)).double()  # The first wins a tie.


def _decode(rows: torch.Tensor, dim: int, row_format: str) -> torch.Tensor:
    halves = rows.view(torch.float16)
    if row_format == "fp16":
        return halves[:, :dim].float()
    scale, bias, codes = halves[:, :1].float(), halves[:, 1:2].float(), rows[:, 4:]
    if row_format == "int4":
        codes = torch.stack([codes & 15, codes >> 4], dim=2).flatten(1)
    return codes[:, :dim].float().mul_(scale).add_(bias)


def _where(by_row: torch.Tensor, new: torch.Tensor, old: torch.Tensor) -> torch.Tensor:
    return torch.where(by_row if old.dim() == 1 else by_row[:, None], new, old)


def _bag_of_each_id(bags: Bags) -> torch.Tensor:
    return torch.repeat_interleave(bags.lengths)


def _sum_into(count: int, targets: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    sums = values.new_zeros((count, values.shape[1]), dtype=torch.float64)
    return sums.index_add_(0, targets, values.double())


def _expect_shape(what: str, actual: torch.Tensor, expected: torch.Tensor) -> None:
    if actual.shape != expected.shape:
        raise MismatchError(f"{what} has shape {list(actual.shape)}, not {list(expected.shape)}")


def _compare_sums(
    what: str,
    actual: torch.Tensor,
    add_up: Callable[[torch.Tensor], torch.Tensor],
    terms: torch.Tensor,
) -> None:
    """The error may grow with the terms' magnitudes, since they can cancel."""
    room = 2 * torch.finfo(actual.dtype).eps * add_up(terms.abs())
    if actual.is_cpu and actual.itemsize == 2:  # There PyTorch rounds to 16 bits after each term.
        room *= add_up(torch.ones_like(terms))
    compare(what, actual, add_up(terms), room=room)


def compare(
    what: str,
    actual: torch.Tensor,
    expected: torch.Tensor,
    relative: float = 0.0,
    room: torch.Tensor | float = 0.0,
) -> None:
    _expect_shape(what, actual, expected)
    relative += torch.finfo(actual.dtype).eps  # Stochastic rounding errs by up to a whole unit.
    allowed = expected.abs().mul_(relative).add_(room).add_(SUM_TOLERANCE)
    wrong = ~((actual - expected).abs_() <= allowed)  # A NaN is wrong too.
    if wrong.any():
        raise MismatchError(
            f"{int(wrong.sum())} of {wrong.numel()} values are wrong in {what}, "
            f"such as {float(actual[wrong][0]):.6g} for {float(expected[wrong][0]):.6g}"
        )
