"""The B workloads: embedding_bag, and its dense backward."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import torch

from rowpool.bench.drop_ins import libraries, measure_forwards, measure_steps, step_call
from rowpool.bench.family import Family, Options
from rowpool.bench.reference import PooledLookup
from rowpool.bench.report import Result
from rowpool.bench.workloads import Table, Workload, draw_batches, join


@dataclass(frozen=True)
class BagWorkload(Workload):
    """One table, whose output has the table's type."""

    mode: str = "sum"
    weighted: bool = False  # With per-sample weights, which get a gradient in a step.

    def output_bytes(self) -> int:
        return self.batch_size * self.row_stride(self.dims[0])

    def bytes_needed(self) -> int:
        """The table, its dense gradients and the float64 reference."""
        return 4 * super().bytes_needed()


WORKLOADS = {
    "B1": BagWorkload("sum, uniform ids", [Table(2_000_000, 128, 20)], 16_384, skewed=False),
    "B2": BagWorkload("sum, skewed, fp16", [Table(2_000_000, 128, 20)], 16_384, torch.float16),
    "B3": BagWorkload("sum, narrow rows", [Table(1_000_000, 16, 4)], 65_536),
    "B4": BagWorkload("per-sample weights", [Table(1_000_000, 64, 20)], 8192, weighted=True),
    "B5": BagWorkload("mean, jagged", [Table(1_000_000, 100, None)], 8192, mode="mean"),
    "B6": BagWorkload("mean, small batch", [Table(50_000, 64, None)], 64, mode="mean"),
    "B7": BagWorkload(
        "mean, few long bags, wide fp16", [Table(32_000, 1024, 512)], 32, torch.float16, mode="mean"
    ),
    "B8": BagWorkload("max, uniform", [Table(200_000, 256, 32)], 4096, skewed=False, mode="max"),
    "B9": BagWorkload("max, small batch", [Table(100_000, 32, 10)], 256, mode="max"),
}


def _measure(name: str, work: BagWorkload, options: Options) -> Iterator[Result]:
    ((rows, dim, _),) = work.tables
    weight = torch.empty(rows, dim, dtype=work.dtype, device=options.device).uniform_(-1, 1)
    lookups = []
    for (bags,) in draw_batches(work, options.device):
        scales = weight.new_empty(len(bags.ids)).uniform_(0.5, 1.5) if work.weighted else None
        lookups.append(PooledLookup(weight, bags, work.mode, scales))
    modules = libraries(options, torch.nn.functional).items()
    if "forward" in options.phases:
        forwards = {
            who: [partial(_function(library, one), *one.inputs) for one in lookups]
            for who, library in modules
        }
        last = lookups[-1]
        yield from measure_forwards(
            name, forwards, lambda outputs: last.check_output(outputs[-1]), options.device
        )
    if "step" in options.phases:
        gradients = [weight.new_empty(work.batch_size, dim).normal_() for _ in lookups]
        steps = {
            who: [
                step_call(_function(library, one), one.inputs, gradient)
                for one, gradient in zip(lookups, gradients, strict=True)
            ]
            for who, library in modules
        }
        check = partial(lookups[-1].check_step, gradients[-1])
        yield from measure_steps(name, steps, check, options.device)


def _function(library: ModuleType, lookup: PooledLookup) -> Callable[..., torch.Tensor]:
    """The library's embedding_bag, as a function of `lookup.inputs`."""
    ids, offsets = join([lookup.bags])
    pool = partial(library.embedding_bag, ids, mode=lookup.mode, include_last_offset=True)
    return lambda weight, scales=None: pool(weight, offsets, per_sample_weights=scales)


FAMILY = Family(WORKLOADS, _measure)
