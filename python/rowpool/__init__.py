"""Embeddings for PyTorch: drop-in lookups, and table-batched lookup with fused training."""

from rowpool import _ops, compat, nn, optim
from rowpool._embedding import embedding, embedding_bag
from rowpool._faults import check
from rowpool._index_select import index_select

__all__ = [
    "__version__",
    "check",
    "compat",
    "embedding",
    "embedding_bag",
    "index_select",
    "nn",
    "optim",
]

__version__: str = _ops.version()
