"""The F workloads: norm, RoPE and the write to a paged cache, in one launch and in three."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import rowpool
from rowpool.bench.family import Family, Options, time_checked
from rowpool.bench.limit import copy_limit
from rowpool.bench.reference import MismatchError
from rowpool.bench.report import ROWPOOL, Result
from rowpool.bench.rope_formula import compare_heads, exactly_rotated
from rowpool.bench.rope_workloads import (
    DTYPE,
    KV_HEADS,
    Rope,
    Tokens,
    draw_tokens,
    make_frequencies,
    unpack,
)
from rowpool.bench.timing import Round
from rowpool.bench.workloads import BATCHES
from rowpool.rotary import HeadNorm, PagedCache

APART = "apart"
PAGE_SIZE = 16
EPSILON = 1e-6
FLOAT8_SCALES = (0.03, 0.01)  # Of k and v. No normalized head can saturate.


@dataclass(frozen=True)
class Fusion(Rope):
    """q and k change in place. Each token has a random slot of its own in the cache."""

    cache_dtype: torch.dtype = DTYPE

    @property
    def pages(self) -> int:
        return max(self.table_rows, BATCHES * self.tokens) // PAGE_SIZE + 1

    @property
    def slot_bytes(self) -> int:
        """Of k and v together."""
        return 2 * KV_HEADS * self.head_dim * self.cache_dtype.itemsize

    def bytes_moved(self) -> int:
        cached = self.tokens * (torch.int64.itemsize + self.slot_bytes)
        return super().bytes_moved() + self.head_bytes(KV_HEADS) + cached

    def bytes_needed(self) -> int:
        return super().bytes_needed() + 2 * self.pages * PAGE_SIZE * self.slot_bytes


WORKLOADS = {
    "F1": Fusion("64 tokens, bf16 cache", 64),
    "F2": Fusion("64 tokens, FP8 cache", 64, cache_dtype=torch.float8_e4m3fn),
    "F3": Fusion("2,048 tokens, bf16 cache", 2048),
    "F4": Fusion("2,048 tokens, FP8 cache", 2048, cache_dtype=torch.float8_e4m3fn),
}


class _Layer:
    """What the batches share."""

    def __init__(self, work: Fusion, device: torch.device) -> None:
        self.work = work
        self.table = make_frequencies(work, device).table(work.table_rows)
        shape = (work.pages, PAGE_SIZE, KV_HEADS, work.head_dim)
        with device:
            # Near 1, since every run applies them again, and no element may fade to zero.
            self.weights = [torch.empty(shape[-1], dtype=DTYPE).uniform_(0.9, 1.1) for _ in "qk"]
            self.caches = [torch.empty(shape, dtype=work.cache_dtype) for _ in "kv"]
            k_scale, v_scale = map(torch.tensor, FLOAT8_SCALES)
        self.norm = HeadNorm(self.weights[0], self.weights[1], EPSILON)
        self.is_float8 = work.cache_dtype != DTYPE
        scales = (k_scale, v_scale) if self.is_float8 else (None, None)
        self.cache = PagedCache(self.caches[0], self.caches[1], *scales)

    def fused(self, batch: Tokens, slots: Tensor) -> Callable[[], object]:
        fused = partial(rowpool.fused_rope, norm=self.norm, cache=self.cache, inplace=True)
        return partial(fused, batch.q, batch.k, batch.v, batch.positions, self.table, slots=slots)

    def apart(self, batch: Tokens, slots: Tensor) -> Callable[[], object]:
        """One launch for each step, which touches only the tensors that the step needs."""
        q, k, v, no_q = batch.q, batch.k, batch.v, batch.q[:, :0]
        write = partial(rowpool.fused_rope, cache=self.cache, inplace=True, return_k=False)

        def steps() -> None:
            rowpool.fused_rope(q, k, None, None, None, norm=self.norm, inplace=True)
            rowpool.rope(q, k, batch.positions, self.table, inplace=True)
            write(no_q, k, v, None, None, slots=slots)

        return steps

    def checked(self, who: str, batches: list[Tokens], slots: Tensor) -> Round[object]:
        make = self.fused if who == ROWPOOL else self.apart
        calls = Round(list(map(make, batches, slots)), slots.device)
        for cache in self.caches:
            cache.view(torch.uint8).zero_()
        last = batches[-1]
        q, k, v = unpack(self.work, last.packed.clone())
        calls.run()
        q, k = (self._exact(*one, last.positions) for one in zip((q, k), self.weights, strict=True))
        compare_heads("q", last.q, q, who == ROWPOOL)
        compare_heads("k", last.k, k, who == ROWPOOL)
        self._check_cache(0, slots, k, who == ROWPOOL)
        self._check_cache(1, slots, v.double(), rounds_once=True)
        return calls

    @staticmethod
    def _exact(heads: Tensor, weight: Tensor, positions: Tensor) -> Tensor:
        root = (heads.double().square().mean(-1, keepdim=True) + EPSILON).sqrt()
        return exactly_rotated(heads / root * weight, positions[:, None], len(weight))

    def _check_cache(self, which: int, slots: Tensor, expected: Tensor, rounds_once: bool) -> None:
        """The last batch's values, and that all the batches wrote only their own slots."""
        cache, what = self.caches[which], f"the cache of {'kv'[which]}"
        by_slot = cache.view(torch.uint8).flatten(0, 1)
        written = by_slot.flatten(1).any(1).nonzero().flatten()
        if not torch.equal(written, slots.flatten().sort().values):
            raise MismatchError(f"the wrong slots were written in {what}")
        actual = by_slot[slots[-1]].view(cache.dtype).float()
        if self.is_float8:
            actual *= FLOAT8_SCALES[which]
        compare_heads(what, actual, expected, rounds_once, torch.finfo(cache.dtype).eps)


def _measure(name: str, work: Fusion, options: Options) -> Iterator[Result]:
    if "forward" not in options.phases:
        return
    layer = _Layer(work, options.device)
    order = torch.randperm(work.pages * PAGE_SIZE, device=options.device)
    slots = order[: BATCHES * work.tokens].view(BATCHES, work.tokens)
    for who in (ROWPOOL, APART):
        batches = draw_tokens(work, options.device)
        yield time_checked(name, "forward", who, partial(layer.checked, who, batches, slots))
    if options.limit:
        yield copy_limit(name, "forward", work.bytes_moved(), options.device)


FAMILY = Family(WORKLOADS, _measure)
