"""The rules by which backward updates a row."""

from rowpool import _public
from rowpool._rules import (
    LAMB,
    LARS,
    SGD,
    Adagrad,
    Adam,
    Optimizer,
    PartialRowwiseAdam,
    PartialRowwiseLAMB,
    RowwiseAdagrad,
)

__all__ = [
    "LAMB",
    "LARS",
    "SGD",
    "Adagrad",
    "Adam",
    "Optimizer",
    "PartialRowwiseAdam",
    "PartialRowwiseLAMB",
    "RowwiseAdagrad",
]

_public.publish(globals(), values=True)
