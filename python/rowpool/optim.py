"""The rules by which backward updates a row. `g` is the sum of the row's gradients in the call."""

import numbers
from dataclasses import dataclass
from typing import ClassVar

import torch

__all__ = ["SGD", "Optimizer", "RowwiseAdagrad"]

_FLOAT32_MAX = torch.finfo(torch.float32).max


def _check_rate(value: object, name: str) -> None:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; it must be a number")
    if not 0 <= float(value) <= _FLOAT32_MAX:
        raise ValueError(f"{name} is {value}; it must be at least 0, and finite in float32")


@dataclass(frozen=True)
class SGD:
    """`row -= lr * g`."""

    lr: float

    _kind: ClassVar[int] = 1  # As in rowpool_optimizer_kind.
    _row_state_name: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        _check_rate(self.lr, "lr")


@dataclass(frozen=True)
class RowwiseAdagrad:
    """`sum += mean(g * g); row -= lr * g / (sqrt(sum) + eps)`, with one `sum` for each row."""

    lr: float
    eps: float = 1e-8

    _kind: ClassVar[int] = 2
    _row_state_name: ClassVar[str | None] = "sum"

    def __post_init__(self) -> None:
        _check_rate(self.lr, "lr")
        _check_rate(self.eps, "eps")


Optimizer = SGD | RowwiseAdagrad
