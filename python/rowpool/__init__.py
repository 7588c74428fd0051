"""Embeddings for PyTorch: drop-in lookups, table-batched lookup to train and serve, and RoPE."""

from torch.serialization import add_safe_globals as _add_safe_globals

from rowpool import _ops, compat, nn, optim, rotary, transformers
from rowpool._embedding import embedding, embedding_bag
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

QuantizedRows.__module__ = __name__  # For pickles, as in rowpool.nn.
_add_safe_globals([QuantizedRows])  # Or torch.load would refuse it.

__version__: str = _ops.version()
