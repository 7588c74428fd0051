"""Modules."""

from rowpool.nn._embedding import Embedding, EmbeddingBag
from rowpool.nn._tables import EmbeddingTables

__all__ = ["Embedding", "EmbeddingBag", "EmbeddingTables"]

# Pickles then name the public path, and survive a move of the private one.
Embedding.__module__ = EmbeddingBag.__module__ = EmbeddingTables.__module__ = __name__
