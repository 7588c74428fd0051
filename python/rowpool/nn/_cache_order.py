"""Orders the calls on one cache across streams, and says which batches a prefetch must not move."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rowpool._capture import current_capture

# A batch whose backward never comes must not hold its rows for ever.
MOST_LOCKED_BATCHES = 16

Inputs = tuple[Tensor | None, ...]  # A batch's ids, offsets and blocks.


def _versions(inputs: Inputs) -> list[int]:
    return [one._version for one in inputs if not (one is None or one.is_inference())]


@dataclass(eq=False)
class Fetched:
    """A batch whose prefetch has been enqueued."""

    number: int
    ready: Any  # An event.
    inputs: Inputs | None  # Until its forward.
    versions: list[int]

    def is_for(self, inputs: Inputs) -> bool:
        return (
            self.inputs is not None
            and all(own is given for own, given in zip(self.inputs, inputs, strict=True))
            and self.versions == _versions(inputs)
        )


class CacheOrder:
    """Only calls on locked batches run beside a prefetch. Any other waits, or is waited for."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._mutex = threading.RLock()
        self._start(current_capture())
        self._streams.add(torch.cuda.current_stream(device))  # It has cleared the cache.

    def prefetch(self, inputs: Inputs, enqueue: Callable[[int], None]) -> Fetched:
        """`enqueue` takes the number of the latest batches that are locked."""
        with self.using([None]) as stream:
            for other in self._streams - {stream}:
                stream.wait_stream(other)
            number = 0 if self._latest is None else self._latest.number + 1
            self._locked = [
                one for one in self._locked if number - one.number <= MOST_LOCKED_BATCHES
            ]
            enqueue(number - self._locked[0].number if self._locked else 0)
            self._streams.clear()
            self._latest = Fetched(number, stream.record_event(), inputs, _versions(inputs))
            self._locked.append(self._latest)
            return self._latest

    @contextlib.contextmanager
    def looking_up(self, inputs: Inputs, enqueue: Callable[[int], None]) -> Iterator[Fetched]:
        """For a forward. It prefetches its batch, unless that has been done."""
        with self._mutex:
            self._follow_capture()
            found = next((one for one in self._locked if one.is_for(inputs)), None)
            batch = found or self.prefetch(inputs, enqueue)
            # Those that it has overtaken were most likely prefetched as other tensors, or dropped.
            self.forget_prefetched(before=batch.number)
            batch.inputs = None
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

    def release(self, batches: Sequence[Fetched | None]) -> None:
        """Their last call has been enqueued."""
        with self._mutex:
            self._locked = [one for one in self._locked if one not in batches]

    def forget_prefetched(self, before: float = math.inf) -> None:
        """Unlocks batches that have had no forward. If one comes, it prefetches again."""
        self.release([one for one in self._locked if one.inputs and one.number < before])

    def _follow_capture(self) -> None:
        """No wait can cross the edge of a capture."""
        if (capture := current_capture()) != self._capture:
            self._start(capture)

    def _start(self, capture: int | None) -> None:
        self._capture = capture
        self._latest: Fetched | None = None
        self._locked: list[Fetched] = []
        self._streams: set[Any] = set()  # Those that have used the cache since the latest.
