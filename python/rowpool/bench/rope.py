"""The R workloads: RoPE beside the eager formula, and its host time beside index_select's."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import rowpool
from rowpool.bench.drop_ins import checked_forward
from rowpool.bench.family import Family, Options, time_checked
from rowpool.bench.limit import copy_limit
from rowpool.bench.reference import MismatchError, check_gathered
from rowpool.bench.report import ROWPOOL, TORCH, Result, align, format_time, tabulate
from rowpool.bench.rope_formula import THETA, compare_heads, exactly_rotated, rotated
from rowpool.bench.rope_workloads import (
    BASELINE,
    KV_HEADS,
    WORKLOADS,
    Rope,
    Tokens,
    draw_tokens,
    make_frequencies,
    unpack,
)
from rowpool.bench.timing import Round

INDEX_SELECT = "torch.index_select"

Calls = Sequence[Callable[[], Any]]


def _rowpool_calls(work: Rope, batches: list[Tokens], table: Tensor) -> Calls:
    if work.ragged:
        adapter = partial(rowpool.compat.flashinfer.apply_rope_inplace, rope_theta=THETA)
        return [partial(adapter, one.q, one.k, *one.ragged) for one in batches if one.ragged]
    cos_sin = table if work.has_table else make_frequencies(work, table.device)
    rope = partial(rowpool.rope, interleaved=work.interleaved, inplace=work.inplace, axes=work.axes)
    return [partial(rope, one.q, one.k, one.positions, cos_sin) for one in batches]


def _eager_calls(work: Rope, batches: list[Tokens], table: Tensor) -> Calls:
    """As models write it: in the data's type, and always from a table."""
    column_axes = torch.tensor(2 * work.axes, device=table.device) if work.axes else None

    def rope(batch: Tokens) -> list[Tensor]:
        rows = table[batch.positions].to(batch.q.dtype)
        if column_axes is not None:
            rows = rows.gather(0, column_axes.expand(1, *rows.shape[1:]))[0]
        cos, sin = rows.chunk(2, -1)
        spans = [heads[..., : work.rotary_dim] for heads in (batch.q, batch.k)]
        results = [rotated(span, cos, sin, work.interleaved) for span in spans]
        return list(map(Tensor.copy_, spans, results)) if work.inplace else results

    return [partial(rope, batch) for batch in batches]


def _checked(work: Rope, calls: Calls, last: Tokens, rounds_once: bool) -> Round[Any]:
    """Each run in place turns the data further, so a run is checked against what it was given."""
    ropes = Round(calls, last.packed.device, keep_outputs=True)
    ropes.run()
    if not work.inplace:
        for output in ropes.outputs[-1]:  # Or what the first run left there could pass the check.
            output.zero_()
    q, k, v = unpack(work, last.packed.clone())
    ropes.run()
    positions = last.positions[list(work.axes)].T if work.axes else last.positions[..., None]
    results = (last.q, last.k) if work.inplace else ropes.outputs[-1]
    for name, given, result in zip("qk", (q, k), results, strict=True):
        for first in range(0, given.size(-2), KV_HEADS):  # A few at a time, to spare memory.
            some = (..., slice(first, first + KV_HEADS), slice(None))
            expected = exactly_rotated(given[some], positions, work.rotary_dim, work.interleaved)
            compare_heads(name, result[some], expected, rounds_once)
    if not torch.equal(last.v, v):
        raise MismatchError("v has changed")
    return ropes


def _time_index_select(name: str, batches: list[Tokens], table: Tensor) -> Result:
    ids = [batch.positions for batch in batches]
    calls = [partial(torch.index_select, table, 0, some) for some in ids]
    checked = partial(checked_forward, calls, partial(check_gathered, table, 0, ids), table.device)
    return time_checked(name, "forward", INDEX_SELECT, checked)


def _measure(name: str, work: Rope, options: Options) -> Iterator[Result]:
    if "forward" not in options.phases:
        return
    batches = draw_tokens(work, options.device)
    table = make_frequencies(work, options.device).table(work.table_rows)

    def time(who: str, calls: Calls) -> Result:
        checked = partial(_checked, work, calls, batches[-1], who == ROWPOOL)
        return time_checked(name, "forward", who, checked)

    yield time(ROWPOOL, _rowpool_calls(work, batches, table))
    if options.peers:
        if WORKLOADS[name].tokens == 1:
            yield _time_index_select(name, batches, table)
        yield time(TORCH, _eager_calls(work, batches, table))
    if options.limit:
        yield copy_limit(name, "forward", work.bytes_moved(), options.device)


def _tabulate(results: list[Result]) -> list[str]:
    """The usual table, then the variants over their baseline, and then the host times."""
    ours = {one.workload: one for one in results if one.contender == ROWPOOL and one.microseconds}
    lines = tabulate([one for one in results if one.contender != INDEX_SELECT])
    for cells in (_over_baseline(ours), _host_times(ours, results)):
        if len(cells) > 1:
            lines += ["", *align(cells, gap=3)]
    return lines


def _over_baseline(ours: dict[str, Result]) -> list[list[str]]:
    usual = ours[BASELINE].microseconds if BASELINE in ours else None
    cells = [["", f"over {BASELINE}'s"]]
    for name, one in ours.items():
        if one.microseconds and WORKLOADS[name].tokens == WORKLOADS[BASELINE].tokens:
            ratio = f"{one.microseconds / usual:.2f}x" if usual else f"needs {BASELINE}"
            cells.append([f"{name}: {WORKLOADS[name].summary}", ratio])
    return cells


def _host_times(ours: dict[str, Result], results: list[Result]) -> list[list[str]]:
    """On the CPU the whole call is the host's."""
    cells = [["host us a call", "rope", INDEX_SELECT, "ratio"]]
    for peer in results:
        if peer.contender == INDEX_SELECT and peer.workload in ours:
            rope, select = (
                one.host_microseconds or one.microseconds for one in (ours[peer.workload], peer)
            )
            if rope and select:
                title = f"{peer.workload}: {WORKLOADS[peer.workload].summary}"
                cells.append(
                    [title, format_time(rope), format_time(select), f"{rope / select:.2f}x"]
                )
    return cells


FAMILY = Family(WORKLOADS, _measure, _tabulate)
