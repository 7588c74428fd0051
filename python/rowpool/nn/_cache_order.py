"""Orders the calls on one cache across streams, and says which batches a prefetch must not move."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rowpool._capture import current_capture

# A batch whose backward never comes must not hold its rows for ever.
MOST_LOCKED_BATCHES = 16
# A row that every batch uses is always locked, so once on the host it could never come in.
PREFETCHES_BETWEEN_UNLOCKS = 256

Inputs = tuple[Tensor | None, ...]  # A batch's ids, offsets and blocks.


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class Fetched:
    """A batch whose prefetch has been enqueued."""

    def __init__(self, number: int, ready: Any, inputs: Inputs) -> None:
        self.number, self.ready = number, ready
        self.had_forward = False
        self._inputs = [(weakref.ref(one), _version(one)) for one in inputs if one is not None]

    def is_for(self, inputs: Inputs) -> bool:
        given = [id(one) for one in inputs if one is not None]
        own = [id(one) for one in self._unchanged_inputs()]
        return not self.had_forward and given == own and len(own) == len(self._inputs)

    def may_be_used(self) -> bool:
        return self.had_forward or len(self._unchanged_inputs()) == len(self._inputs)

    def _unchanged_inputs(self) -> list[Tensor]:
        found = ((reference(), version) for reference, version in self._inputs)
        return [one for one, version in found if one is not None and _version(one) == version]


class CacheOrder:
    """Only calls on locked batches run beside a prefetch. Any other waits, or is waited for."""

    _capture: int | None
    _latest: Fetched | None
    _locked: list[Fetched]  # Oldest first.
    _streams: set[Any]  # Those that have used the cache.

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._mutex = threading.RLock()
        self._start(current_capture())
        self._streams.add(torch.cuda.current_stream(device))  # It has cleared the cache.

    def prefetch(self, inputs: Inputs, enqueue: Callable[[int], None]) -> Fetched:
        """`enqueue` takes the number of the latest batches that are locked."""
        with self._after_all_calls() as stream:
            number = 0 if self._latest is None else self._latest.number + 1
            if number % PREFETCHES_BETWEEN_UNLOCKS == 0:
                self.release_all()
            oldest = number - MOST_LOCKED_BATCHES
            self._locked = [b for b in self._locked if b.number >= oldest and b.may_be_used()]
            # The tensors may have been refilled in a way that leaves their versions alone.
            self.release([one for one in self._locked if one.is_for(inputs)])
            enqueue(number - self._locked[0].number if self._locked else 0)
            self._latest = Fetched(number, stream.record_event(), inputs)
            self._locked.append(self._latest)
            return self._latest

    @contextlib.contextmanager
    def looking_up(self, inputs: Inputs, enqueue: Callable[[int], None]) -> Iterator[Fetched]:
        """For a forward. It prefetches its batch, unless that has been done."""
        with self._mutex:
            self._follow_capture()
            found = next((one for one in self._locked if one.is_for(inputs)), None)
            batch = found or self.prefetch(inputs, enqueue)
            batch.had_forward = True
            with self.using([batch]):
                yield batch

    @contextlib.contextmanager
    def using(self, batches: Sequence[Fetched | None]) -> Iterator[Any]:
        """For any call on the rows of these batches, where None stands for all rows."""
        with self._mutex:
            self._follow_capture()
            stream = torch.cuda.current_stream(self._device)
            awaited = [one if one in self._locked else self._latest for one in batches]
            if last := max(filter(None, awaited), key=lambda one: one.number, default=None):
                stream.wait_event(last.ready)
            yield stream
            self._streams.add(stream)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """For a flush, or a write to the host's rows. Nothing runs beside it."""
        with self._after_all_calls() as stream:
            yield
            done = stream.record_event()
            for batch in filter(None, [*self._locked, self._latest]):
                batch.ready = done

    def release(self, batches: Sequence[Fetched | None]) -> None:
        """Their last call has been enqueued."""
        with self._mutex:
            self._locked = [one for one in self._locked if one not in batches]

    def release_all(self) -> None:
        """Their calls will wait for the latest prefetch, and their forwards make their own."""
        self.release(self._locked)

    @contextlib.contextmanager
    def _after_all_calls(self) -> Iterator[Any]:
        with self.using([None]) as stream:
            for other in self._streams - {stream}:
                stream.wait_stream(other)
            yield stream

    def _follow_capture(self) -> None:
        """No wait can cross the edge of a capture."""
        if (capture := current_capture()) != self._capture:
            self._start(capture)

    def _start(self, capture: int | None) -> None:
        self._capture, self._latest, self._locked, self._streams = capture, None, [], set()
