"""T2 with one thing changed: its shape in the C workloads, its optimizer in the O workloads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from rowpool import optim
from rowpool.bench.family import Family, Options, tabulate_with_summaries
from rowpool.bench.memory import release_memory
from rowpool.bench.peers import Adapter, Contender, Rowpool
from rowpool.bench.report import ROWPOOL, Result, align, tabulate
from rowpool.bench.tables import measure_phases
from rowpool.bench.workloads import (
    BATCHES,
    LEARNING_RATE,
    WORKLOADS,
    Table,
    Workload,
    draw_batches,
    draw_gradient,
)

BASELINE = "C0"
# Rows and gradients are multiples of its inverse, so that float32 adds a million of them exactly.
GRAIN = 8


@dataclass(frozen=True)
class Variant(Workload):
    contenders: tuple[type[Contender], ...] = (Rowpool,)

    @property
    def id_counts(self) -> list[int]:
        pairs = zip(self.tables, self.batch_sizes, strict=True)
        return [(table.bag_length or 0) * size for table, size in pairs]

    def shrunk(self, *, rows_by: int, batch_by: int) -> Self:
        """A table keeps two rows, and where there is only one bag, that shrinks."""
        bag_by = batch_by if len(self.tables) == self.batch_size == 1 else 1
        tables = [
            Table(max(2, rows // rows_by), dim, max(1, (length or 0) // bag_by))
            for rows, dim, length in self.tables
        ]
        return replace(self, tables=tables, batch_size=max(1, self.batch_size // batch_by))

    def bytes_needed(self) -> int:
        """The tables and their state; two copies of the ids and a workspace; one table's check."""
        dim, counts = max(self.dims), self.id_counts
        is_lean = isinstance(self.optimizer, optim.SGD | optim.RowwiseAdagrad)
        stored = sum(table.rows for table in self.tables) * (self.row_stride(dim) + 4)
        for_ids = sum(counts) * (2 * BATCHES * 8 + 64 + dim) + max(counts) * dim * 24
        return stored * (1 if is_lean else 3) + for_ids + 3 * self.output_bytes()


_T2 = WORKLOADS["T2"]
_WIDE, _BATCH = _T2.tables[0], _T2.batch_size
_like_t2 = partial(Variant, tables=_T2.tables, batch_size=_BATCH)

SHAPES = {
    BASELINE: _like_t2("T2 itself, also through the FBGEMM adapter", contenders=(Rowpool, Adapter)),
    "C1": _like_t2("all ids equal", equal_ids=True),
    "C2": _like_t2("tables of 2 rows", tables=[_WIDE._replace(rows=2)] * 32),
    "C3": Variant("1,000 tables", [_WIDE._replace(rows=64_000)] * 1000, 131),
    "C4": Variant("one bag of a million ids", [_WIDE._replace(bag_length=1_000_000)], 1),
    "C5": _like_t2("a batch of 1", batch_size=1),
    "C6": _like_t2("ten times the batch", batch_size=10 * _BATCH),
    "C7": _like_t2("a batch size per feature", varied_batch=True),
}

_RULES: list[optim.Optimizer] = [
    optim.SGD(LEARNING_RATE),
    optim.Adagrad(LEARNING_RATE),
    optim.RowwiseAdagrad(LEARNING_RATE),
    optim.Adam(LEARNING_RATE),
    optim.PartialRowwiseAdam(LEARNING_RATE),
    optim.LAMB(LEARNING_RATE),
    optim.PartialRowwiseLAMB(LEARNING_RATE),
    optim.LARS(LEARNING_RATE, trust=0.1),  # With the usual trust, a wrong step would not show.
]
# A quarter of the rows, so that Adam's state fits.
OPTIMIZERS = {
    f"O{number}": _like_t2(
        type(rule).__name__, tables=[_WIDE._replace(rows=500_000)] * 32, optimizer=rule
    )
    for number, rule in enumerate(_RULES, 1)
}


def _measure(name: str, work: Variant, options: Options) -> Iterator[Result]:
    phases = [phase for phase in options.phases if name in SHAPES or phase == "step"]
    if not phases:
        return
    batches = draw_batches(work, options.device)
    gradient = draw_gradient(work, options.device).mul_(GRAIN).round_().div_(GRAIN)
    for contender in work.contenders:
        tables = contender(work, options.device)
        for weight in tables.weights:
            weight.random_(-GRAIN, GRAIN + 1).div_(GRAIN)
        # A cliff would make many rounds slow, so only the baseline has them, and a host time.
        results = measure_phases(name, tables, phases, batches, gradient, brief=name != BASELINE)
        yield from (replace(result, ids=sum(work.id_counts)) for result in results)
        del tables, weight, results
        release_memory()


def _tabulate_shapes(results: list[Result]) -> list[str]:
    """The usual table, and then Rowpool's time per id, over T2's if the baseline ran too."""
    per_id = {
        (one.workload, one.phase): 1e3 * one.microseconds / one.ids
        for one in results
        if one.contender == ROWPOOL and one.microseconds and one.ids
    }
    cells = [["", "ns an id", "over T2's"]]
    for (name, phase), time in per_id.items():
        usual = per_id.get((BASELINE, phase))
        ratio = f"{time / usual:.2f}x" if usual else f"needs {BASELINE}"
        cells.append([f"{name} {phase}: {SHAPES[name].summary}", f"{time:.3f}", ratio])
    return [*tabulate(results), "", *align(cells, gap=3)]


SHAPE_FAMILY = Family(SHAPES, _measure, _tabulate_shapes)
OPTIMIZER_FAMILY = Family(OPTIMIZERS, _measure, partial(tabulate_with_summaries, OPTIMIZERS))
