"""The lookup that has a backward, under torch.compile.

Whether backward updates, or keeps its piece, is known only as it runs, so two opaque operators
bring compiled calls to the module's `Updater`.
"""

from typing import Any

import torch
from torch import Tensor

from rowpool import _ops
from rowpool import _tables_ops as ops
from rowpool._internals import backward_retains_graph, current_backward, is_whole_backward
from rowpool._lookup import without_autograd
from rowpool.nn._autograd import run_forward
from rowpool.nn._table_store import state_in
from rowpool.nn._updater import BY_NUMBER, STALE, is_asked_for


def _forward(
    updater: int | None,
    layout: str,
    storage: Tensor,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
    blocks: Tensor | None,
    base: Tensor | None,
    size: int,
    plans: bool,
    record: int,
    _unique: Tensor,
) -> Any:
    """With blocks the output is a copy of `base`, or has `size` elements."""
    out = None
    if blocks is not None:
        out = storage.new_empty(size, dtype=dtype) if base is None else base.clone()
    batch = (layout, storage, ids, offsets, weights)
    results = run_forward(record, False, *batch, dtype, blocks, out, plans)
    if updater is not None and (found := BY_NUMBER.get(updater)):
        found.unticketed += 1
        if current_backward() != -1:
            found.recomputed()
    return results


def _trace_forward(_updater: int | None, layout: str, storage: Tensor, *rest: Any) -> Any:
    ids, offsets, weights, dtype, blocks, _base, size, plans, _record, _unique = rest
    if blocks is None:
        output = _ops.trace_forward(layout, storage, ids, offsets, weights, dtype)
    else:
        output = storage.new_empty(size, dtype=dtype)
    return output, ops.trace_plan(ids, plans)


def _will_be_replayed(device: torch.device) -> bool:
    """Whether mode="reduce-overhead" is warming this work up, or recording it."""
    if device.type != "cuda" or not torch._C._is_key_in_tls("tree_manager_containers"):
        return False
    from torch._inductor.cudagraph_trees import get_manager

    manager = get_manager(device.index, create_if_none_exists=False)
    return manager is not None and bool(manager.stream == torch.cuda.current_stream(device))


def _backward(number: int, weights_need_it: bool, *arguments: Any) -> Tensor:
    """Also returns the weights' gradient, so that no compiler can move it after the update."""
    target, piece = arguments[:10], list(arguments[10:])
    layout, _, limit, storage = target[:4]
    if (updater := BY_NUMBER.get(number)) is None:
        raise RuntimeError(STALE)
    if weights_need_it:
        for_weights: Tensor = ops.weights_gradient(layout, limit, storage, piece)
    else:
        for_weights = storage.new_empty(0, dtype=torch.float32)
    if not (is_whole_backward() or is_asked_for(updater.parameters["_grad_anchor"])):
        return for_weights
    updater.watch_replays()
    counted = updater.unticketed > 0
    others = updater.open_calls() - counted
    if not backward_retains_graph():
        updater.unticketed -= counted
    if _will_be_replayed(storage.device):
        others = 0
        if updater.holds or updater.waiting():
            raise RuntimeError(
                'under mode="reduce-overhead", EmbeddingTables joins calls and micro-batches only '
                "if their forward runs in `with tables.accumulate():` too"
            )
    updater.receive(target, piece, others, (*target[:3], *state_in(updater.buffers)))
    return for_weights


def _trace_backward(_number: int, weights_need_it: bool, *arguments: Any) -> Tensor:
    ids: Tensor = arguments[10]
    return ids.new_empty(ids.numel() if weights_need_it else 0, dtype=torch.float32)


_library = torch.library.Library("rowpool", "FRAGMENT")


def _define(name: str, schema: str, kernel: Any, fake: Any, *tags: torch.Tag) -> Any:
    _library.define(name + schema, tags=tags)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    return without_autograd(getattr(torch.ops.rowpool, name).default, fake)


_BATCH = "Tensor ids, Tensor offsets, Tensor? weights"
_FORWARD = (
    f"(SymInt? updater, str layout, Tensor storage, {_BATCH}, ScalarType dtype, Tensor? blocks, "
    "Tensor? base, SymInt size, bool plans, SymInt fault_record, Tensor unique) "
    "-> (Tensor, Tensor)"
)
_BACKWARD = (
    "(SymInt updater, bool weights_need_it, str layout, str rule, float max_gradient, "
    "Tensor(a!) storage, Tensor(b!)? row_state, Tensor(c!)? first_moment, "
    "Tensor(d!)? second_moment, Tensor(e!) step, Tensor seed, Tensor learning_rate, "
    f"{_BATCH}, Tensor? blocks, Tensor plan, Tensor gradient) -> Tensor"
)
_forward_op = _define("_tables_forward", _FORWARD, _forward, _trace_forward)
_backward_op = _define("_tables_backward", _BACKWARD, _backward, _trace_backward)
# Keeping a piece is the host's work, which a replay would leave out.
_holding_op = _define(
    "_tables_backward_held", _BACKWARD, _backward, _trace_backward, torch.Tag.cudagraph_unsafe
)


class TracedLookup(torch.autograd.Function):
    """As `TrainedLookup`, but it returns a copy of `base`, since it may not change an input."""

    @staticmethod
    def forward(
        ctx: Any, base: Tensor | None, _leaf: Tensor, weights: Tensor | None, call: tuple[Any, ...]
    ) -> Any:
        record, target, updater, holds, needs, ids, offsets, dtype, blocks, size = call
        batch = (target[0], target[3], ids, offsets, weights)
        unique = torch.empty(0, device=ids.device)  # Or equal calls would merge, and count once.
        output, plan = _forward_op(
            updater, *batch, dtype, blocks, base, size, needs[1], record, unique
        )
        ctx.save_for_backward(ids, offsets, weights, blocks, plan)
        ctx.tables = (target, updater, holds, needs)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        target, updater, holds, (hands_on, trains, weights_need_it) = ctx.tables
        layout, _, limit, storage = target[:4]
        piece = [*ctx.saved_tensors, gradient]
        for_leaf = for_weights = None
        if updater is not None:
            operator = _holding_op if holds else _backward_op
            found = operator(updater, weights_need_it, *target, *piece)
            for_leaf, for_weights = gradient.new_empty(0), found if weights_need_it else None
        else:
            if weights_need_it:
                for_weights = ops.weights_gradient(layout, limit, storage, piece)
            if trains:
                for_leaf = ops.dense_gradient(layout, limit, storage, piece)
        return gradient if hands_on else None, for_leaf, for_weights, None
