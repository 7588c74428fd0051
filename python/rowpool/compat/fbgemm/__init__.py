"""FBGEMM's modules, enums and operators, under their own names. It does not import FBGEMM."""

from rowpool.compat.fbgemm._dense import DenseTableBatchedEmbeddingBagsCodegen
from rowpool.compat.fbgemm._enums import (
    BoundsCheckMode,
    CacheAlgorithm,
    ComputeDevice,
    EmbeddingLocation,
    EmbOptimType,
    OptimType,
    PoolingMode,
    RecordCacheMetrics,
    SparseType,
    WeightDecayMode,
)
from rowpool.compat.fbgemm._index_select import (
    batch_index_select_dim0,
    group_index_select_dim0,
    index_select_dim0,
)
from rowpool.compat.fbgemm._inference import IntNBitTableBatchedEmbeddingBagsCodegen
from rowpool.compat.fbgemm._rows import (
    DEFAULT_SCALE_BIAS_SIZE_IN_BYTES,
    align_to_cacheline,
    round_up,
    rounded_row_size_in_bytes,
    unpadded_row_size_in_bytes,
)
from rowpool.compat.fbgemm._split import SplitTableBatchedEmbeddingBagsCodegen

__all__ = [
    "DEFAULT_SCALE_BIAS_SIZE_IN_BYTES",
    "BoundsCheckMode",
    "CacheAlgorithm",
    "ComputeDevice",
    "DenseTableBatchedEmbeddingBagsCodegen",
    "EmbOptimType",
    "EmbeddingLocation",
    "IntNBitTableBatchedEmbeddingBagsCodegen",
    "OptimType",
    "PoolingMode",
    "RecordCacheMetrics",
    "SparseType",
    "SplitTableBatchedEmbeddingBagsCodegen",
    "WeightDecayMode",
    "align_to_cacheline",
    "batch_index_select_dim0",
    "group_index_select_dim0",
    "index_select_dim0",
    "round_up",
    "rounded_row_size_in_bytes",
    "unpadded_row_size_in_bytes",
]
