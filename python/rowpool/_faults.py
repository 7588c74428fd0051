"""Turns the bad ids, offsets and values that a GPU recorded into exceptions."""

import itertools
import threading
import weakref
from collections import deque
from typing import Any

import torch

from rowpool import _ops

# The operators take a record by its number. An exported program may run in another process, where
# a module's number means nothing, so it uses one of these two.
_SHARED = 0
UNRECORDED = -1

_QUANTIZE = 6  # ROWPOOL_OPERATOR_QUANTIZE.

# A dead module's kernels may still be queued, and check() still reports them, so its number waits
# behind this many others before it is used again.
_RESTING_NUMBERS = 64

_lock = threading.Lock()
_fresh = itertools.count(_SHARED + 1)
_released: deque[int] = deque()
_raising = {_SHARED}


class BadIndexError(IndexError, RuntimeError):
    """For a bad id PyTorch raises either of these, depending on the operator and its path."""


def _claim_number(raises: bool) -> int:
    with _lock:
        number = _released.popleft() if len(_released) > _RESTING_NUMBERS else next(_fresh)
        _ops.take_faults(number)
        if raises:
            _raising.add(number)
        else:
            _raising.discard(number)
    return number


def _take(number: int) -> tuple[int, str, str]:
    """Clears a record, and returns its count, one of its faults, and the call that met it."""
    count, fault, operator = _ops.take_faults(number)
    if operator == _QUANTIZE:  # It sees one table, and so does not know its number.
        return count, fault.replace("table 0", "the table"), "update of rows"
    return count, fault, "lookup"


def _raise_any(numbers: list[int]) -> None:
    """Clears all the records, and raises if one held a fault."""
    found = [taken for taken in map(_take, numbers) if taken[0]]
    if found:
        total = sum(count for count, _, _ in found)
        _, fault, call = found[0]
        error = ValueError if "of the values" in fault else BadIndexError
        raise error(f"in an earlier {call} on the GPU, {fault} (faults in all: {total})")


class FaultRecord:
    """One module's record. A copy of it, or an unpickled one, is a new and empty record."""

    def __init__(self, raises: bool) -> None:
        self.raises = raises
        self.number = _claim_number(raises)
        weakref.finalize(self, _released.append, self.number)

    def __reduce__(self) -> tuple[Any, ...]:
        return FaultRecord, (self.raises,)

    @classmethod
    def for_option(cls, on_fault: str) -> "FaultRecord":
        if on_fault not in ("raise", "count"):
            raise ValueError(f"on_fault is {on_fault!r}; it must be 'raise' or 'count'")
        return cls(raises=on_fault == "raise")

    def count(self) -> int:
        count: int = _ops.count_faults(self.number)
        return count

    def take(self) -> tuple[int, str]:
        return _take(self.number)[:2]

    @property
    def portable_number(self) -> int:
        """The number for a program that another process may run to record under."""
        return _SHARED if self.raises else UNRECORDED

    def traced_number(self) -> int:
        """The number to record under, also in a compiled or exported graph."""
        if self.raises and torch.compiler.is_exporting():
            return _SHARED
        # Under torch.compile is_exporting() is true as well, which would lose every count.
        return UNRECORDED if torch.compiler._is_exporting_flag else self.number

    def raise_unless_deferred(self) -> None:
        """Raises a past fault, except during backward or capture."""
        # Activation checkpointing runs forward again inside backward.
        in_backward = torch._C._current_graph_task_id() != -1
        if not in_backward and not torch.cuda.is_current_stream_capturing():
            _raise_any([self.number])

    def begin_forward(self) -> int:
        """Raises a past fault if this is an eager call, and returns the number to record under."""
        if torch.compiler.is_compiling():
            return self.traced_number()
        if self.raises and _ops.count_faults(self.number):
            self.raise_unless_deferred()
        return self.number


class _SharedRecord(FaultRecord):
    def __init__(self) -> None:
        self.raises = True
        self.number = _SHARED


FUNCTION_FAULTS: FaultRecord = _SharedRecord()


def check() -> None:
    """Waits for the GPUs, then raises IndexError if any id or offset was bad, and clears it.

    A row that an update could not store raises ValueError. Modules that only count their faults
    are left alone. On the CPU a bad call raises at once instead.
    """
    for gpu in _ops.gpus_with_fault_records():
        torch.cuda.synchronize(gpu)
    with _lock:
        numbers = sorted(_raising)
    _raise_any(numbers)
