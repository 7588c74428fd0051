"""Turns the bad ids, offsets and values that were recorded into exceptions."""

import itertools
import threading
import weakref
from collections import deque
from typing import Any, NamedTuple, NoReturn

import torch

from rowpool import _ops
from rowpool._capture import is_capturing
from rowpool._gpu import gpu_module
from rowpool._internals import current_backward, graph_input, is_exporting

# The operators take a record by its number. An exported program may run in another process, where
# a module's number means nothing, so it uses one of these two.
_SHARED = 0
UNRECORDED = -1

# PastFault's message: the poll found a fault, and nothing ran.
PAST_FAULT = "an earlier lookup had a fault"

_QUANTIZE = 6  # ROWPOOL_OPERATOR_QUANTIZE.
_ROPE = 7  # ROWPOOL_OPERATOR_ROPE.
_BAD_VALUES = (5, 6)  # ROWPOOL_FAULT_NOT_FINITE and ROWPOOL_FAULT_RANGE.

# A dead module's kernels may still be queued, and check() still reports them, so its number waits
# behind this many others before it is used again.
_RESTING_NUMBERS = 64

_lock = threading.Lock()
_fresh = itertools.count(_SHARED + 1)
_released: deque[int] = deque()
_raising = {_SHARED}


class BadIndexError(IndexError, RuntimeError):
    """For a bad id PyTorch raises either of these, depending on the operator and its path."""


def raise_as_torch_does(error: IndexError | MemoryError) -> NoReturn:
    """The stable ABI can throw only the types of C++."""
    kind = BadIndexError if isinstance(error, IndexError) else torch.OutOfMemoryError
    raise kind(str(error)) from None


def _claim_number(raises: bool) -> int:
    with _lock:
        number = _released.popleft() if len(_released) > _RESTING_NUMBERS else next(_fresh)
        _ops.take_faults(number)
        if raises:
            _raising.add(number)
        else:
            _raising.discard(number)
    return number


class _Taken(NamedTuple):
    """What a record held. The fields after `total` are of one of its faults."""

    total: int
    message: str
    call: str
    error: type[Exception]


def _take(number: int) -> _Taken:
    total, message, operator, kind = _ops.take_faults(number)
    error = ValueError if kind in _BAD_VALUES else BadIndexError
    if operator == _QUANTIZE:  # It sees one table, and so does not know its number.
        return _Taken(total, message.replace("table 0", "the table"), "update of rows", error)
    return _Taken(total, message, "rotation" if operator == _ROPE else "lookup", error)


def _raise_any(numbers: list[int]) -> None:
    """Clears all the records, and raises if one held a fault."""
    if found := [taken for taken in map(_take, numbers) if taken.total]:
        first, total = found[0], sum(taken.total for taken in found)
        when = f"in an earlier {first.call} on the GPU"
        raise first.error(f"{when}, {first.message} (faults in all: {total})")


class FaultRecord:
    """One module's record. A copy of it, or an unpickled one, is a new and empty record."""

    def __init__(self, raises: bool) -> None:
        self.raises = raises
        self.polls = raises  # Whether an eager call first looks for a past fault.
        self.number = _claim_number(raises)
        self._graph_input: int = graph_input(self.number)  # Or each module would compile.
        weakref.finalize(self, _released.append, self.number)

    def __reduce__(self) -> tuple[Any, ...]:
        return FaultRecord, (self.raises,)

    @classmethod
    def for_option(cls, on_fault: str, *others: str) -> "FaultRecord":
        """`others` are the module's further choices, which only count."""
        if on_fault not in (choices := ("raise", "count", *others)):
            raise ValueError(f"on_fault is {on_fault!r}; it must be one of {choices}")
        return cls(raises=on_fault == "raise")

    def count(self) -> int:
        count: int = _ops.count_faults(self.number)
        return count

    def take(self) -> tuple[int, str]:
        taken = _take(self.number)
        return taken.total, taken.message

    @property
    def portable_number(self) -> int:
        """The number for a program that another process may run to record under."""
        return _SHARED if self.raises else UNRECORDED

    def traced_number(self) -> int:
        """The number to record under, also in a compiled or exported graph."""
        if not torch.compiler.is_compiling():
            return self.number
        if self.raises or is_exporting():
            return self.portable_number
        return self._graph_input

    def report(self) -> None:
        """What an eager call does about a past fault."""
        _raise_any([self.number])

    def report_unless_deferred(self) -> None:
        """Reports a past fault, except during backward or capture."""
        # Activation checkpointing runs forward again inside backward.
        in_backward = current_backward() != -1
        if not in_backward and not is_capturing():
            self.report()

    def begin_forward(self) -> int:
        """Reports a past fault if this is an eager call, and returns the number to record under."""
        if torch.compiler.is_compiling():
            return self.traced_number()
        if self.polls and _ops.count_faults(self.number):
            self.report_unless_deferred()
        return self.number


class WithFaults:
    """What a module with its own record offers."""

    _faults: FaultRecord

    @property
    def fault_count(self) -> int:
        """The faults that finished work has recorded, less those already raised or taken."""
        return self._faults.count()

    def take_faults(self) -> tuple[int, str]:
        """Returns `fault_count` and one fault's message, and clears them. It does not wait."""
        return self._faults.take()


class _FixedRecord(FaultRecord):
    def __init__(self, raises: bool) -> None:
        self.raises = self.polls = raises
        self.number = self._graph_input = self.portable_number


FUNCTION_FAULTS: FaultRecord = _FixedRecord(raises=True)
IGNORED_FAULTS: FaultRecord = _FixedRecord(raises=False)  # For backward: forward has counted them.


def check() -> None:
    """Waits for the GPUs, then raises IndexError if any id or offset was bad, and clears it.

    So does a bad position or slot of RoPE. A row that an update could not store raises ValueError.
    Modules that only count their faults are left alone. On the CPU a bad call raises at once.
    """
    for gpu in _ops.gpus_with_fault_records():
        gpu_module().synchronize(gpu)
    with _lock:
        numbers = sorted(_raising)
    _raise_any(numbers)
