"""Modules."""

from rowpool.nn._tables import EmbeddingTables

__all__ = ["EmbeddingTables"]

# Pickles then name the public path, and survive a move of the private one.
EmbeddingTables.__module__ = __name__
