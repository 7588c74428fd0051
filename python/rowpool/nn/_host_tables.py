"""A module's tables in host memory, and the cache in front of them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.fx import Proxy

from rowpool import _tables_ops as ops
from rowpool._checks import check_batch
from rowpool._faults import raise_as_torch_does
from rowpool._internals import is_exporting, is_tracing, uncompiled
from rowpool._pinned import HostBuffer, check_reaches_host
from rowpool.nn._cache_order import CacheOrder, Fetched, Inputs

WRITE_BACK, EVICT, DISCARD = range(3)  # As rowpool_flush_mode.
MOMENTS = ("first_moment", "second_moment")
_EAGER_ONLY = "tables in host memory run only eagerly, or in a CUDA graph"


def leaves_compiler(ids: object) -> bool:
    """Under torch.compile it breaks the graph. It refuses the tracers that need a whole one."""
    if is_compiling() and not is_exporting():
        torch._dynamo.graph_break(msg=_EAGER_ONLY)
        return True
    if is_exporting() or isinstance(ids, Proxy) or is_tracing():
        raise NotImplementedError(f"{_EAGER_ONLY}, so they cannot be exported or traced")
    return False


class CacheCounts(NamedTuple):
    """Each prefetch counts every distinct cached row of its batch as one of the first three."""

    hits: int = 0
    misses: int = 0  # Brought in.
    overflows: int = 0  # Used in place on the host.
    write_backs: int = 0  # Trained rows that gave up their slot.

    @property
    def hit_rate(self) -> float:
        return self.hits / (self.hits + self.misses + self.overflows or 1)


class HostTables:
    """`like` is an empty tensor that gives the rows' type and the device that uses them.

    `sizes` has the elements of the "storage", and of whichever MOMENTS the optimizer keeps.
    """

    def __init__(
        self, layout: str, like: Tensor, sizes: dict[str, int], caches_moments: bool = False
    ) -> None:
        self._layout, self._like, self._caches_moments = layout, like, caches_moments
        device, cache_bytes = like.device, 0
        check_reaches_host(device)
        if like.is_cuda:
            moments = len(sizes) - 1 if caches_moments else 0
            cache_bytes = ops.cache_bytes(layout, like, moments)
        self._cache = torch.zeros(cache_bytes, dtype=torch.uint8, device=device)
        self._order = CacheOrder(device) if cache_bytes else None
        self.buffers = {
            name: HostBuffer.empty(size, like.dtype if name == "storage" else torch.float32, device)
            for name, size in sizes.items()
        }
        found = {name: buffer.on_device for name, buffer in self.buffers.items()}
        # The operators' last arguments.
        self.for_reading = (found["storage"], self._cache)
        self.for_writing = (*self.for_reading, *map(found.get, MOMENTS), caches_moments)

    @property
    def cache_bytes(self) -> int:
        return self._cache.nbytes

    @uncompiled  # type: ignore[untyped-decorator]
    def prefetch(self, layout: str, inputs: Any, remapping: Tensor | None = None) -> None:
        check_batch(inputs[0], inputs[1], None)
        if self._order is not None:
            self._order.prefetch(inputs, functools.partial(self._fetch, layout, inputs, remapping))
            for tensor in inputs:
                if tensor is not None:
                    tensor.record_stream(torch.cuda.current_stream(tensor.device))

    @contextlib.contextmanager
    def looking_up(
        self, layout: str, inputs: Inputs, remapping: Tensor | None = None, *, keeps: bool = False
    ) -> Iterator[Fetched | None]:
        """Surrounds a forward. With `keeps`, its rows stay locked until `release`."""
        if self._order is None:
            yield None
            return
        fetch = functools.partial(self._fetch, layout, inputs, remapping)
        with self._order.looking_up(inputs, fetch) as batch:
            yield batch
        if not keeps:
            self.release([batch])

    def using(self, batches: Sequence[Fetched | None]) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self._order is None else self._order.using(batches)

    def alone(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._order is None else self._order.alone()

    def release(self, batches: Sequence[Fetched | None]) -> None:
        if self._order is not None:
            self._order.release(batches)

    @uncompiled  # type: ignore[untyped-decorator]
    def flush(self, mode: int) -> None:
        if self._order is not None:
            with self._order.alone():
                ops.flush(self._layout, self._like, mode, *self.for_writing)
                if mode != WRITE_BACK:
                    self._order.release_all()

    def settle(self) -> None:
        """Lets the CPU read and write the buffers."""
        self.flush(EVICT)
        if self._like.is_cuda:
            torch.cuda.synchronize(self._like.device)

    def counts(self) -> CacheCounts:
        with self.using([None]):
            return CacheCounts(*self._cache[:32].view(torch.int64).tolist() if self._order else ())

    def applied(self, fn: Callable[[Tensor], Tensor]) -> Self:
        """For `Module._apply`. On another device or in another type it is a copy."""
        like = fn(self._like)
        if (like.device, like.dtype) == (self._like.device, self._like.dtype):
            if like.is_cpu and like.is_shared():
                for buffer in self.buffers.values():
                    buffer.on_cpu.share_memory_()
            return self
        copy = type(self).__new__(type(self))
        copy.__setstate__(self.__getstate__() | {"like": like})
        return copy

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        return {
            "layout": self._layout,
            "like": self._like,  # A tensor, so that map_location moves it with the module.
            "values": {name: buffer.on_cpu for name, buffer in self.buffers.items()},
            "caches_moments": self._caches_moments,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        values = state["values"]
        sizes = {name: len(value) for name, value in values.items()}
        HostTables.__init__(self, state["layout"], state["like"], sizes, state["caches_moments"])
        for name, value in values.items():
            own = self.buffers[name].on_cpu
            if self._like.is_cpu and value.is_shared() and value.dtype == own.dtype:
                own.set_(value)  # Another process trains them too.
            elif not value.is_meta:
                own.copy_(value)

    def _fetch(self, layout: str, inputs: Any, remapping: Tensor | None, locked: int) -> None:
        check_batch(inputs[0], inputs[1], None)
        try:
            ops.prefetch(layout, self._like, *inputs, remapping, locked, *self.for_writing)
        except MemoryError as error:
            raise_as_torch_does(error)


class WithHostTables(torch.nn.Module):
    """What both table modules offer for their tables in host memory."""

    _layout: Any
    _host: HostTables | None

    @property
    def host_tables(self) -> tuple[int, ...]:
        return tuple(self._layout.host)

    @property
    def cache_bytes(self) -> int:
        """The GPU memory that the cache takes."""
        return 0 if self._host is None else self._host.cache_bytes

    def flush(self, *, evict: bool = False) -> None:
        """Brings the views of host tables up to date, on the current stream.

        With `evict` it also empties the cache, so that they may be written until the next lookup
        or prefetch. A method that returns such a view, and `state_dict`, do that themselves.
        """
        if self._host is not None:
            self._host.flush(EVICT if evict else WRITE_BACK)

    def cache_counts(self) -> CacheCounts:
        """The counts since the module was made or moved. It waits for the device."""
        return CacheCounts() if self._host is None else self._host.counts()

    def __prepare_scriptable__(self) -> Self:
        if self._host is not None:
            raise NotImplementedError(f"{_EAGER_ONLY}, so they cannot be scripted")
        return self

    def _uncache(self, table: int) -> None:
        if self._layout.host.get(table):
            self.flush(evict=True)

    def _alone_with(self, table: int) -> contextlib.AbstractContextManager[None]:
        """Keeps other threads from caching a row between its eviction and a write to it."""
        if self._host is None or not self._layout.host.get(table):
            return contextlib.nullcontext()
        return self._host.alone()

    def _discard_cache(self) -> None:
        if self._host is not None:
            self._host.flush(DISCARD)

    def _settle(self) -> None:
        if self._host is not None:
            self._host.settle()
