"""Embeddings for PyTorch: drop-in lookups, table-batched lookup to train and serve, and RoPE."""

from rowpool import _ops, _public, compat, nn, optim, rotary, transformers
from rowpool._embedding import embedding
from rowpool._embedding_bag import embedding_bag
from rowpool._faults import check
from rowpool._index_select import index_select
from rowpool._profile import load_profile
from rowpool._quantized import QuantizedRows, quantize
from rowpool._rope import fused_rope, rope

__all__ = [
    "QuantizedRows",
    "__version__",
    "check",
    "compat",
    "embedding",
    "embedding_bag",
    "fused_rope",
    "index_select",
    "load_profile",
    "nn",
    "optim",
    "quantize",
    "rope",
    "rotary",
    "transformers",
]


__version__: str = _ops.version()

_public.publish(globals(), values=True)
