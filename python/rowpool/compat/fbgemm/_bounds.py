"""FBGEMM's bounds modes, from Rowpool's repairs and fault records."""

import logging

import torch

from rowpool.compat.fbgemm._enums import BoundsCheckMode
from rowpool.nn import QuantizedTables

# Looking at the record takes microseconds, which a GPU's calls cannot each spare.
_GPU_CALLS_PER_LOOK = 64

_logger = logging.getLogger("rowpool")


def rules_of(mode: BoundsCheckMode) -> BoundsCheckMode:
    """A V2 mode picks another of FBGEMM's kernels, with the same rules."""
    return BoundsCheckMode[mode.name.removeprefix("V2_")]


class Warnings:
    """Counts and logs the repairs of the mode WARNING."""

    def __init__(self) -> None:
        self._count = 0
        self._calls = 0
        self._restart = False

    def after_call(self, tables: QuantizedTables, on_gpu: bool) -> None:
        if self._restart or not on_gpu:
            self._count, self._restart = 0, False
        self._calls += 1
        if not on_gpu or (
            self._calls % _GPU_CALLS_PER_LOOK == 0 and not torch.cuda.is_current_stream_capturing()
        ):
            self._collect(tables)

    def read(self, tables: QuantizedTables, device: torch.device) -> int:
        """On the CPU, the last call's repairs. On a GPU, those of the calls since the last read."""
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        self._collect(tables)
        self._restart = True
        return self._count

    def _collect(self, tables: QuantizedTables) -> None:
        if tables.fault_count:
            count, message = tables.take_faults()
            # Compiled calls and replays do not pass after_call, so they restart the count here.
            self._count = count if self._restart else self._count + count
            _logger.warning("repaired %d bad indices or offsets: %s", count, message)
