"""Modules."""

from rowpool import _public
from rowpool.nn._blocks import Blocks
from rowpool.nn._embedding import Embedding, EmbeddingBag
from rowpool.nn._host_tables import CacheCounts
from rowpool.nn._quantized_tables import QuantizedTables
from rowpool.nn._tables import EmbeddingTables

__all__ = [
    "Blocks",
    "CacheCounts",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingTables",
    "QuantizedTables",
]

_public.publish(globals(), values=False)
