"""The G workloads: index_select, and embedding with its dense backward."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch

import rowpool
from rowpool.bench.drop_ins import libraries, measure_forwards, measure_steps, step_call
from rowpool.bench.family import Family, Options
from rowpool.bench.limit import copy_limit
from rowpool.bench.reference import PooledLookup, check_gathered
from rowpool.bench.report import Result
from rowpool.bench.workloads import BATCHES, Bags

EMBEDDING = "rowpool.embedding"


@dataclass(frozen=True)
class Gather:
    """Uniform int64 ids along one dimension of a contiguous input."""

    summary: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    dim: int
    ids: int
    has_step: bool = False

    @property
    def input_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def output_bytes(self) -> int:
        return self.input_bytes // self.shape[self.dim] * self.ids

    def bytes_moved(self, phase: str) -> int:
        """Backward reads the ids and the output's gradient, and writes the input's."""
        read = self.ids * torch.int64.itemsize + self.output_bytes
        return read + self.output_bytes + (read + self.input_bytes if phase == "step" else 0)

    def shrunk(self, *, rows_by: int, batch_by: int) -> Self:
        shape = list(self.shape)
        shape[self.dim] = max(2, shape[self.dim] // rows_by)
        return replace(self, shape=tuple(shape), ids=max(1, self.ids // batch_by))

    def bytes_needed(self) -> int:
        """Two rounds of outputs; for a step, also dense gradients and the float64 reference."""
        step = 3 * self.input_bytes + BATCHES * self.output_bytes if self.has_step else 0
        return self.input_bytes + 2 * BATCHES * self.output_bytes + step


WORKLOADS = {
    "G1": Gather("a long prompt", (128_256, 4096), torch.bfloat16, 0, 16_384, has_step=True),
    "G2": Gather("a few tokens", (128_256, 4096), torch.bfloat16, 0, 32),
    "G3": Gather("a small vocabulary", (50_257, 768), torch.float16, 0, 8192, has_step=True),
    "G4": Gather("512-byte rows", (10_000_000, 128), torch.float32, 0, 2**20, has_step=True),
    "G5": Gather("32-byte rows", (10_000_000, 16), torch.float16, 0, 2**21),
    "G6": Gather("a middle dimension", (64, 4096, 256), torch.float16, 1, 2048),
    "G7": Gather("columns", (8192, 4096), torch.float32, 1, 2048),
    "G8": Gather("a short inner dimension", (32, 100_000, 3), torch.float32, 1, 50_000),
    "G9": Gather("odd rows", (2**20, 129), torch.float16, 0, 2**19),
}


def _measure(name: str, work: Gather, options: Options) -> Iterator[Result]:
    phases = [phase for phase in options.phases if phase == "forward" or work.has_step]
    if not phases:
        return
    with options.device:
        source = torch.empty(work.shape, dtype=work.dtype).uniform_(-1, 1)
        batches = [torch.randint(work.shape[work.dim], (work.ids,)) for _ in range(BATCHES)]
    for phase in phases:
        if phase == "forward":
            yield from _forwards(name, source, work.dim, batches, options)
        else:
            yield from _steps(name, source, batches, options)
        if options.limit:
            yield copy_limit(name, phase, work.bytes_moved(phase), options.device)


def _forwards(
    name: str, source: torch.Tensor, dim: int, batches: list[torch.Tensor], options: Options
) -> Iterator[Result]:
    calls = {
        who: [partial(library.index_select, source, dim, ids) for ids in batches]
        for who, library in libraries(options, torch).items()
    }
    if dim == 0 and options.other_routes:
        calls[EMBEDDING] = [partial(rowpool.embedding, ids, source) for ids in batches]
    check = partial(check_gathered, source, dim, batches)
    return measure_forwards(name, calls, check, options.device)


def _steps(
    name: str, weight: torch.Tensor, batches: list[torch.Tensor], options: Options
) -> Iterator[Result]:
    gradients = [weight.new_empty(len(ids), weight.shape[1]).normal_() for ids in batches]
    calls = {
        who: [
            step_call(partial(library.embedding, ids), [weight], gradient)
            for ids, gradient in zip(batches, gradients, strict=True)
        ]
        for who, library in libraries(options, torch.nn.functional).items()
    }
    bags_of_one = PooledLookup(weight, Bags(batches[-1], torch.ones_like(batches[-1])))
    check = partial(bags_of_one.check_step, gradients[-1])
    return measure_steps(name, calls, check, options.device)


FAMILY = Family(WORKLOADS, _measure)
