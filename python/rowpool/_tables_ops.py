"""The operators that train tables, and the shapes of their results."""

from typing import Any

import torch
from torch import Tensor

from rowpool import _ops
from rowpool._checks import check_devices
from rowpool._lookup import without_autograd

# One call's ids, offsets, weights, blocks, plan and gradient. Several calls' follow one another.
Piece = list[Any]
# The arguments of `update` before its pieces: the layout, the rule, max_gradient, the storage,
# three tensors of state or None, the step, the seed and the learning rate.
Target = tuple[Any, ...]


def trace_plan(ids: Tensor, plans: bool = True) -> Tensor:
    return ids.new_empty(1024 + 16 * ids.numel() if plans else 0, dtype=torch.uint8)


def _trace_and_plan(layout: str, storage: Tensor, ids: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _ops.trace_forward(layout, storage, ids, *rest), trace_plan(ids)


def _trace_blocks(_layout: str, storage: Tensor, ids: Tensor, *rest: Any) -> Tensor:
    *tensors, plans = rest[:5]
    check_devices(storage, ids, *tensors)
    return trace_plan(ids, plans)


def _trace_update(*_arguments: object) -> None:
    """The update returns nothing; its schema says what it changes."""


def _trace_dense(_layout: str, _limit: float, storage: Tensor, _pieces: Piece) -> Tensor:
    return torch.empty_like(storage)


def _trace_sparse(
    _layout: str, _limit: float, storage: Tensor, pieces: Piece
) -> tuple[Tensor, Tensor]:
    count = sum(ids.numel() for ids in pieces[::6])
    rows = storage.new_empty((1, count), dtype=torch.int64)
    return rows, storage.new_empty((count, storage.size(1)))


def _trace_weights(
    _layout: str, _limit: float, storage: Tensor, piece: Piece, *_host: object
) -> Tensor:
    return storage.new_empty(piece[0].numel(), dtype=torch.float32)


_all = torch.ops.rowpool
without_autograd(_all._tables_forward_and_plan.default, _trace_and_plan)
traced_forward_blocks = without_autograd(_all.tables_forward_blocks.default, _trace_blocks)
dense_gradient = without_autograd(_all._tables_dense_gradient.default, _trace_dense)
sparse_gradient = without_autograd(_all._tables_sparse_gradient.default, _trace_sparse)
weights_gradient = without_autograd(_all._tables_weights_gradient.default, _trace_weights)

# For eager calls only: `_op` spares a Python frame.
forward = without_autograd(_all.tables_forward.eager, _ops.trace_forward)._op
forward_and_plan = without_autograd(_all._tables_forward_and_plan.eager, _trace_and_plan)._op
forward_blocks = without_autograd(_all.tables_forward_blocks.eager, _trace_blocks)._op
update = without_autograd(_all._tables_update.default, _trace_update)._op
cache_bytes = _all._tables_cache_bytes.default._op
prefetch = _all._tables_prefetch.default._op
flush = _all._tables_flush.default._op
