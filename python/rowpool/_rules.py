"""The rules of rowpool.optim. docs/training.md has their formulas."""

from dataclasses import dataclass
from typing import ClassVar

import torch

from rowpool._numbers import check_limit, check_rate


@dataclass(frozen=True)
class Optimizer:
    """What the rules share. It is no rule itself."""

    lr: float

    _kind: ClassVar[int] = 0  # As in rowpool_optimizer_kind. Checkpoints store it.
    _states: ClassVar[dict[str, str]] = {}  # The field of rowpool_optimizer for each state's name.

    def __post_init__(self) -> None:
        for name in ("lr", "eps", "weight_decay", "momentum", "trust"):
            check_rate(getattr(self, name, 0), name)

    def _encode(self, stochastic_rounding: bool) -> str:
        """The settings, in the order in which the update operator reads them."""
        given = vars(self)
        flags = (self._kind, not stochastic_rounding, bool(given.get("decoupled_decay")))
        last = (given.get(name) or 0 for name in ("momentum", "trust", "weight_decay", "max_norm"))
        settings = (given.get("eps", 0), *given.get("betas", (0, 0)), *last)
        return " ".join(map(str, (*map(int, flags), *map(float, settings))))


@dataclass(frozen=True)
class SGD(Optimizer):
    """`row -= lr * g`, where `g` is the sum of the row's gradients."""

    _kind = 1


@dataclass(frozen=True)
class RowwiseAdagrad(Optimizer):
    """Adagrad with one `sum` for each row, of the mean of its squared gradient."""

    eps: float = 1e-8
    weight_decay: float = 0
    decoupled_decay: bool = False
    max_norm: float | None = None

    _kind = 2
    _states: ClassVar[dict[str, str]] = {"sum": "row_state"}

    def __post_init__(self) -> None:
        super().__post_init__()
        check_limit(self.max_norm, "max_norm")


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """`sum += g * g; row -= lr * g / (sqrt(sum) + eps)`."""

    eps: float = 1e-8

    _kind = 3
    _states: ClassVar[dict[str, str]] = {"sum": "second_moment"}


@dataclass(frozen=True)
class _Moments(Optimizer):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0

    _states: ClassVar[dict[str, str]] = {"exp_avg": "first_moment", "exp_avg_sq": "second_moment"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas is {self.betas!r}; it must be two numbers")
        object.__setattr__(self, "betas", tuple(self.betas))
        for index, beta in enumerate(self.betas):
            check_rate(beta, f"betas[{index}]")
            if torch.tensor(float(beta), dtype=torch.float32, device="cpu") >= 1:
                raise ValueError(f"betas[{index}] is {beta}; it must be below 1 in float32")


@dataclass(frozen=True)
class Adam(_Moments):
    """Adam with decoupled decay, as `torch.optim.AdamW`."""

    _kind = 4


@dataclass(frozen=True)
class PartialRowwiseAdam(_Moments):
    """Adam with one `exp_avg_sq` for each row."""

    _kind = 5
    _states: ClassVar[dict[str, str]] = {"exp_avg": "first_moment", "exp_avg_sq": "row_state"}


@dataclass(frozen=True)
class LAMB(_Moments):
    """Adam, with each row's step scaled to `lr` times the row's norm."""

    _kind = 6


@dataclass(frozen=True)
class PartialRowwiseLAMB(_Moments):
    """LAMB with one `exp_avg_sq` for each row."""

    _kind = 7
    _states = PartialRowwiseAdam._states


@dataclass(frozen=True)
class LARS(Optimizer):
    """Momentum, with each row's gradient scaled to `trust` times the row's norm."""

    momentum: float = 0.9
    trust: float = 0.001
    weight_decay: float = 0

    _kind = 8
    _states: ClassVar[dict[str, str]] = {"momentum_buffer": "first_moment"}


_RULES = (LAMB, LARS, SGD, Adagrad, Adam, PartialRowwiseAdam, PartialRowwiseLAMB, RowwiseAdagrad)
RULE_NAMES = {0: "optimizer=None"} | {rule._kind: rule.__name__ for rule in _RULES}
