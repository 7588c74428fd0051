"""The rules that stretch a model's context. rowpool.h has their formulas."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rowpool._numbers import integer, positive


@dataclass(frozen=True)
class Scaling:
    """What the rules share. It is no rule itself."""

    factor: float

    def __post_init__(self) -> None:
        positive(self.factor, "factor")
        self._fields(0)

    def _fields(self, _length: int, /) -> dict[str, Any]:
        """Those of rowpool_frequency_rule, but the factor. There a 0 would mean a default."""
        raise TypeError("Scaling is no rule itself; use one of its subclasses")


def _blend(rule: Scaling, slow: str, fast: str) -> dict[str, float]:
    slow_turns, fast_turns = (positive(getattr(rule, name), name) for name in (slow, fast))
    if fast_turns < slow_turns:
        raise ValueError(f"{fast} is {fast_turns}; it must be at least {slow}, {slow_turns}")
    return {"slow_turns": slow_turns, "fast_turns": fast_turns}


def _amplitude(attention_factor: float | None) -> float:
    return 0.0 if attention_factor is None else positive(attention_factor, "attention_factor")


@dataclass(frozen=True)
class Linear(Scaling):
    """Divides every frequency by the factor."""

    def _fields(self, _length: int) -> dict[str, Any]:
        return {"scaling": 1}


@dataclass(frozen=True)
class Ntk(Scaling):
    """Raises theta, so that the lowest frequency is divided by the factor."""

    def _fields(self, _length: int) -> dict[str, Any]:
        return {"scaling": 2}


@dataclass(frozen=True)
class DynamicNtk(Scaling):
    """As `Ntk`, by more the further `length` is past the original length."""

    original_length: int

    def _fields(self, length: int) -> dict[str, Any]:
        original = integer(self.original_length, "original_length")
        return {"scaling": 3, "original_length": original, "length": length}


@dataclass(frozen=True)
class Yarn(Scaling):
    """Keeps the fast pairs, divides the slow ones, and blends by the pair's index in between."""

    original_length: int
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True
    attention_factor: float | None = None

    def _fields(self, _length: int) -> dict[str, Any]:
        return {
            "scaling": 4,
            "original_length": integer(self.original_length, "original_length"),
            "exact_blend": not self.truncate,
            "amplitude": _amplitude(self.attention_factor),
            **_blend(self, "beta_slow", "beta_fast"),
        }


@dataclass(frozen=True)
class Llama3(Scaling):
    """Keeps the fast pairs, divides the slow ones, and blends by the frequency in between."""

    original_length: int
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0

    def _fields(self, _length: int) -> dict[str, Any]:
        return {
            "scaling": 5,
            "original_length": integer(self.original_length, "original_length"),
            **_blend(self, "low_freq_factor", "high_freq_factor"),
        }


@dataclass(frozen=True)
class LongRope(Scaling):
    """Divides each pair by its own factor: the long one if `length` is past the original length.

    `factor`, the served context over the original one, only sets the amplitude.
    """

    original_length: int
    short_factor: Sequence[float]
    long_factor: Sequence[float]
    attention_factor: float | None = None

    def __post_init__(self) -> None:
        for name in ("short_factor", "long_factor"):  # As tuples, so that the rule can be hashed.
            factors = (positive(value, f"an entry of {name}") for value in getattr(self, name))
            object.__setattr__(self, name, tuple(factors))
        super().__post_init__()

    def _fields(self, length: int) -> dict[str, Any]:
        return {
            "scaling": 6,
            "original_length": integer(self.original_length, "original_length"),
            "length": length,
            "short_factors": self.short_factor,
            "long_factors": self.long_factor,
            "amplitude": _amplitude(self.attention_factor),
        }
