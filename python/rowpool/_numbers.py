"""The checks of arguments that are plain numbers."""

import math
import numbers
import operator
from typing import Any

import torch

_FLOAT32_MAX = torch.finfo(torch.float32).max


def integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must be an integer") from None


def real(value: object, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; it must be a number")
    return float(value)


def positive(value: object, name: str) -> float:
    if not 0 < (number := real(value, name)) < math.inf:
        raise ValueError(f"{name} is {value}; it must be finite and above 0")
    return number


def fraction(value: object, name: str) -> float:
    if not 0 <= (number := real(value, name)) <= 1:
        raise ValueError(f"{name} is {value}; it must be from 0 to 1")
    return number


def check_rate(value: object, name: str) -> None:
    if not 0 <= real(value, name) <= _FLOAT32_MAX:
        raise ValueError(f"{name} is {value}; it must be at least 0, and finite in float32")


def check_limit(value: float | None, name: str) -> None:
    if value is not None:
        check_rate(value, name)
        if value == 0:
            raise ValueError(f"{name} is {value}; it must be above 0, or None for no limit")
