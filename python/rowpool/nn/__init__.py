"""Modules."""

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

# Pickles then name the public path, and survive a move of the private one.
for _name in __all__:
    globals()[_name].__module__ = __name__
