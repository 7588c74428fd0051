"""Embedding tables for PyTorch: table-batched lookup and fused training."""

from rowpool import _ops, nn, optim
from rowpool._faults import check

__all__ = ["__version__", "check", "nn", "optim"]

__version__: str = _ops.version()
