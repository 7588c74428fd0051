"""FBGEMM's bounds modes, from Rowpool's repairs and fault records."""

import logging
from typing import Any, Literal

import torch

from rowpool._faults import FaultRecord
from rowpool._gpu import gpu_module, is_gpu
from rowpool.compat.fbgemm._enums import BoundsCheckMode
from rowpool.nn import EmbeddingTables, QuantizedTables

# A poll that finds a repair is slow, so a GPU that repairs in every call must not poll in each.
_CALLS_AFTER_A_REPORT = 64

_logger = logging.getLogger("rowpool")


def rules_of(mode: BoundsCheckMode) -> BoundsCheckMode:
    """A V2 mode picks another of FBGEMM's kernels, with the same rules."""
    return BoundsCheckMode[mode.name.removeprefix("V2_")]


class Warnings(FaultRecord):
    """The record of the mode WARNING, which counts and logs its repairs."""

    def __init__(self) -> None:
        super().__init__(raises=False)
        self.polls = True
        self._calls_until_poll = 0
        self._repairs = 0
        self._was_read = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Warnings, ()

    def report(self) -> None:
        self._collect()
        self.polls, self._calls_until_poll = False, _CALLS_AFTER_A_REPORT

    def after_call(self, on_cpu: bool) -> None:
        if on_cpu or self._was_read:
            self._repairs, self._was_read = 0, False
        if on_cpu:
            self._collect()
            self.polls = True
        elif not self.polls:
            self._calls_until_poll -= 1
            self.polls = self._calls_until_poll <= 0

    def read(self, device: torch.device) -> int:
        """On the CPU, the last call's repairs. On a GPU, those of the calls since the last read."""
        if is_gpu(device):
            gpu_module().synchronize(device)
        self._collect()
        self._was_read = True
        return self._repairs

    def _collect(self) -> None:
        if self.count():
            count, message = self.take()
            # Compiled calls and replays do not pass after_call, so they restart the count here.
            self._repairs = count if self._was_read else self._repairs + count
            self._was_read = False
            _logger.warning("repaired %d bad indices or offsets: %s", count, message)


def on_fault_for(rules: BoundsCheckMode) -> Literal["count", "repair"]:
    return "count" if rules == BoundsCheckMode.NONE else "repair"


def apply_mode(
    tables: EmbeddingTables | QuantizedTables, rules: BoundsCheckMode
) -> Warnings | None:
    """To tables made with `on_fault_for(rules)`. Returns their record if the mode is WARNING."""
    if rules == BoundsCheckMode.FATAL:
        tables._refuse_repairs()
    if rules != BoundsCheckMode.WARNING:
        return None
    warnings = Warnings()
    tables._record_in(warnings)
    return warnings


def count_repairs(warnings: Warnings | None, device: torch.device) -> torch.Tensor:
    return torch.tensor([warnings.read(device) if warnings else 0], device=device)
