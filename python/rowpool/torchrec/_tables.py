"""The FBGEMM adapters, as subclasses of FBGEMM's own classes and with the same names.

TorchRec silently skips a module that fails `isinstance`, and its tracer finds one by its name.
"""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as fbgemm_inference
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm_training
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]
from torchrec.distributed import quant_embedding_kernel

from rowpool.compat import fbgemm as adapters
from rowpool.compat.fbgemm._options import refuse

Class = TypeVar("Class", bound=type)


def _refusal(method: str) -> Callable[..., NoReturn]:
    def refused(*_arguments: Any, **_keywords: Any) -> NoReturn:
        raise NotImplementedError(f"Rowpool's tables lack FBGEMM's method {method}")

    return refused


def _without_fbgemms_methods(cls: Class) -> Class:
    """FBGEMM's constructor never runs, so none of its methods may."""
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if method.__module__.startswith("fbgemm_gpu."):
            setattr(cls, name, _refusal(name))
    return cls


def _unresizable(rows: Tensor) -> Tensor:
    """A live view through which TorchRec's tools cannot free the memory."""
    return rows if rows.is_meta or rows.numel() == 0 else from_dlpack(to_dlpack(rows))


class _SeededInPlace:
    def _rounding_seed(self, shapes: Sequence[Sequence[int]]) -> int | None:
        """Draws nothing, so that a model gets the first weights of stock TorchRec."""
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        source = torch.get_rng_state().numpy().tobytes() + repr((rank, shapes)).encode()
        return int.from_bytes(hashlib.blake2b(source, digest_size=8).digest())


@_without_fbgemms_methods
class SplitTableBatchedEmbeddingBagsCodegen(
    _SeededInPlace,
    adapters.SplitTableBatchedEmbeddingBagsCodegen,
    fbgemm_training.SplitTableBatchedEmbeddingBagsCodegen,
):
    @property
    def weights_dev(self) -> Tensor:
        return _unresizable(super().weights_dev)

    @weights_dev.setter
    def weights_dev(self, rows: Tensor) -> None:
        refuse("the new weights_dev", rows.dtype, "EmbeddingQuantizationUtils cannot recast rows")

    def reset_cache_states(self) -> None:
        """TorchRec calls it before it writes through its views, so no update need be lost."""
        self.tables.flush(evict=True)

    def reset_embedding_weight_momentum(
        self,
        pruned_indices: Tensor,
        pruned_indices_offsets: Tensor,
        logical_table_ids: Tensor,
        buffer_ids: Tensor,
    ) -> None:
        """Zeroes the optimizer's state of the rows that managed collisions have evicted.

        TorchRec then writes new rows through its views, so no cache may hold the old ones.
        """
        self.reset_cache_states()
        ends, states = pruned_indices_offsets.tolist(), self.split_optimizer_states()
        for table, buffer in zip(logical_table_ids.tolist(), buffer_ids.tolist(), strict=True):
            rows = pruned_indices[ends[buffer] : ends[buffer + 1]]
            for state in states[table] if states else ():
                state.index_fill_(0, rows.to(state.device), 0)


@_without_fbgemms_methods
class DenseTableBatchedEmbeddingBagsCodegen(
    _SeededInPlace,
    adapters.DenseTableBatchedEmbeddingBagsCodegen,
    fbgemm_training.DenseTableBatchedEmbeddingBagsCodegen,
):
    pass


@_without_fbgemms_methods
class IntNBitTableBatchedEmbeddingBagsCodegen(
    adapters.IntNBitTableBatchedEmbeddingBagsCodegen,
    fbgemm_inference.IntNBitTableBatchedEmbeddingBagsCodegen,
):
    pass


class IntNBitTableBatchedEmbeddingBagsCodegenWithLength(
    quant_embedding_kernel.IntNBitTableBatchedEmbeddingBagsCodegenWithLength,
    IntNBitTableBatchedEmbeddingBagsCodegen,
):
    """TorchRec's `forward`, which takes lengths, over Rowpool's lookup."""
