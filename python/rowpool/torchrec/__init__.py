"""Serves TorchRec's tables with Rowpool's kernels. Importing it imports TorchRec."""

from rowpool.torchrec._quantized import quantized_kernels
from rowpool.torchrec._sharders import EmbeddingBagCollectionSharder, EmbeddingCollectionSharder

__all__ = ["EmbeddingBagCollectionSharder", "EmbeddingCollectionSharder", "quantized_kernels"]
