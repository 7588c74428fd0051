"""The tables' learning rate, in the form that torch.optim.lr_scheduler takes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from rowpool._capture import is_capturing

if TYPE_CHECKING:
    from rowpool.nn._tables import EmbeddingTables


class _Group(dict[str, Any]):
    """Writes its rate through to the device."""

    def __init__(self, tables: "EmbeddingTables", entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self._tables = tables

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            if not isinstance(value, torch.Tensor) and is_capturing():
                raise RuntimeError(
                    "a graph would replay this one learning rate: step the scheduler outside it"
                )
            self._tables.set_learning_rate(value)
        super().__setitem__(key, value)

    def update(self, *entries: Any, **more: Any) -> None:
        for key, value in dict(*entries, **more).items():
            self[key] = value


class RateOptimizer(torch.optim.Optimizer):
    """One group, whose `lr` is the tables'. `step` is their `update`, `zero_grad` `discard`."""

    def __init__(self, tables: "EmbeddingTables", rate: float) -> None:
        self._tables = tables
        super().__init__([tables._grad_anchor], {"lr": rate})
        self.param_groups = self._groups  # PyTorch appended a plain dict.
        self._opt_called = True  # Backward updates, so a scheduler need not wait for `step`.

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """With the tables' rate, which a checkpoint or another caller may have changed."""
        rate = self._tables._host_rate
        if rate is None and not is_capturing():  # Reading the device would end a capture.
            rate = self._tables._exact_rate()
        for group in () if rate is None else self._groups:
            dict.__setitem__(group, "lr", rate)
        return self._groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        self._groups: list[dict[str, Any]] = [_Group(self._tables, group) for group in groups]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_tables": self._tables, "_opt_called": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Serves `load_state_dict` too."""
        super().__setstate__(state)
        self.param_groups = vars(self).pop("param_groups")
        self._groups[0]["lr"] = self._groups[0]["lr"]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise RuntimeError("this optimizer serves only its tables; make another for the rest")
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        self._tables.discard()

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._tables.update()
        return loss
