"""Lets a forward find the prefetch of its batch, so that it does not prefetch again.

The tables know a batch by its tensors. TorchRec splits a batch once for the prefetch and once for
the forward, and casts the offsets only for the forward. The ids' memory is all that stays the same.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowpool.compat import fbgemm as adapters
from rowpool.compat.fbgemm._training import BatchSizes
from rowpool.nn._cache_order import MOST_LOCKED_BATCHES


class _Batch(NamedTuple):
    indices: Tensor
    offsets: Tensor
    identity: object


def _identify(indices: Tensor, offsets: Tensor) -> object:
    version = None if indices.is_inference() else indices._version
    memory = (indices.device, indices.data_ptr(), indices.dtype, indices.shape, indices.stride())
    return memory, version, offsets.shape


class RecognizesPrefetched(adapters.SplitTableBatchedEmbeddingBagsCodegen):
    _prefetched: tuple[_Batch, ...] = ()  # Oldest first. They keep their ids' memory from reuse.

    def prefetch(
        self,
        indices: Tensor,
        offsets: Tensor,
        forward_stream: torch.cuda.Stream | None = None,
        batch_size_per_feature_per_rank: BatchSizes | None = None,
    ) -> None:
        super().prefetch(indices, offsets, forward_stream, batch_size_per_feature_per_rank)
        if self.tables.cache_bytes:
            batch = _Batch(indices, offsets, _identify(indices, offsets))
            self._prefetched = (*self._prefetched, batch)[-MOST_LOCKED_BATCHES:]

    def _look_up(self, indices: Tensor, offsets: Tensor, *rest: Any, **named: Any) -> Tensor:
        if self._prefetched:
            indices, offsets = self._as_prefetched(indices, offsets)
        return super()._look_up(indices, offsets, *rest, **named)

    def _as_prefetched(self, indices: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """As the cache does, it forgets the batches that this one has overtaken."""
        identity = _identify(indices, offsets)
        for position, batch in enumerate(self._prefetched):
            if batch.identity == identity:
                self._prefetched = self._prefetched[position + 1 :]
                if batch.offsets.is_cuda:  # They were made on the stream of the prefetch.
                    batch.offsets.record_stream(torch.cuda.current_stream(batch.offsets.device))
                return batch.indices, batch.offsets
        self._prefetched = ()
        return indices, offsets
