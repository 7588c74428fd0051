"""Turns the calls that a backward reaches, and those of earlier micro-batches, into one update."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rowpool import _tables_ops as ops
from rowpool._capture import current_capture
from rowpool._faults import raise_as_torch_does
from rowpool._gpu import gpu_module, is_gpu
from rowpool._internals import backward_retains_graph, current_backward, graph_input
from rowpool._tables_ops import Piece, Target
from rowpool.nn._cache_order import Fetched
from rowpool.nn._host_tables import HostTables

STALE = (
    "EmbeddingTables was cast or moved, or a table was frozen or thawed, between forward and "
    "backward, so this update would be lost; run forward again"
)
_numbers = itertools.count(2)  # Compilers take 0 and 1 as constants.
BY_NUMBER: "weakref.WeakValueDictionary[int, Updater]" = weakref.WeakValueDictionary()


def is_asked_for(leaf: Tensor) -> bool:
    """Whether the running backward, which may have been given `inputs`, wants this gradient."""
    running = torch._C._current_autograd_node()
    for node, _ in running.next_functions if running else ():
        if node is not None and getattr(node, "variable", None) is leaf:
            try:
                return torch._C._will_engine_execute_node(node)
            except RuntimeError:  # Its answer for one of torch.autograd.grad's inputs.
                break
    return True


class _Held:
    """A piece that waits for its update. With `copies`, its owners may reuse their buffers."""

    def __init__(self, piece: Piece, copies: bool, fetched: Fetched | None) -> None:
        self.fetched = fetched
        if copies:
            piece = [None if tensor is None else tensor.detach().clone() for tensor in piece]
        self._piece, self._versions = piece, self._versions_of(piece)
        device = piece[0].device
        self._stream = gpu_module().current_stream(device) if is_gpu(device) else None
        self._capture = None if self._stream is None else current_capture()

    @staticmethod
    def _versions_of(piece: Piece) -> list[int]:
        return [
            tensor._version for tensor in piece if not (tensor is None or tensor.is_inference())
        ]

    def check_capture(self) -> None:
        if self._stream is not None and self._capture != current_capture():
            raise RuntimeError(
                "one update cannot take gradients from both inside and outside a CUDA graph, or "
                "from two: capture all of its micro-batches and the update in one, or none of them"
            )

    def on_this_stream(self) -> Piece:
        self.check_capture()
        if self._versions != self._versions_of(self._piece):
            raise RuntimeError(
                "a batch or a gradient of EmbeddingTables was modified in place during backward"
            )
        made_on = self._stream
        if made_on is None:
            return self._piece
        if made_on != (stream := gpu_module().current_stream(made_on.device)):
            stream.wait_stream(made_on)
            for tensor in self._piece:
                if tensor is not None:
                    tensor.record_stream(stream)
        return self._piece


class _Join:
    """The pieces of one backward. Only that backward holds it, so one that raises drops them."""

    def __init__(self, updater: "Updater") -> None:
        self.updater = updater
        self.task = current_backward()
        self.retains_graph = backward_retains_graph()
        self.takes_nested = False  # The pieces of backward passes that run inside this one.
        self.target: Target = ()
        self.pieces: list[_Held] = []

    def __call__(self) -> None:
        self.updater.finish(self)


class _Ticket:
    """Each eager call that a backward may yet reach holds a weak reference to it."""


class Updater:
    """A call that is alone updates in its own backward. Others wait for the backward's end."""

    def __init__(
        self,
        layout: str,
        buffers: dict[str, Any],
        parameters: dict[str, Any],
        host: HostTables | None,
    ) -> None:
        self.layout = layout  # A call that was made with another is stale.
        self.buffers, self.parameters = buffers, parameters  # The module's own, for compiled calls.
        self.host = host
        self.accumulating = False
        self.kept: list[_Held] = []
        self.holds = False  # Either of those two. Compiled code guards on it.
        # Calls that can hold no ticket: compiled ones, and those that a checkpoint will run again.
        self.unticketed = 0
        self._ticket = _Ticket()
        self._join: weakref.ref[_Join] | None = None
        self._updated_in = self._received_in = -1  # The numbers of backward passes.
        self._watches = False
        number = next(_numbers)
        BY_NUMBER[number] = self
        self.number = graph_input(number)  # A constant would need a compiled graph per module.

    def claim(self) -> object:
        return weakref.ref(self._ticket, id)  # Those with no callback would be one object.

    def open_calls(self) -> int:
        return weakref.getweakrefcount(self._ticket) + self.unticketed

    def waiting(self) -> _Join | None:
        join = None if self._join is None else self._join()
        return join if join and (join.takes_nested or join.task == current_backward()) else None

    def join(self) -> _Join:
        """Makes the running backward update only when it ends."""
        if (join := self.waiting()) is None:
            join = _Join(self)
            self._join = weakref.ref(join)
            torch.autograd.Variable._execution_engine.queue_callback(join)
        return join

    def recomputed(self) -> None:
        """A checkpoint has run a call again inside backward, and may give it a nested one."""
        self.join().takes_nested = True

    def receive(
        self,
        target: Target,
        piece: Piece,
        others: int,
        lasting: Target = (),
        fetched: Fetched | None = None,
    ) -> None:
        """Takes a call's piece in backward, while `others` more may follow.

        A compiled call's tensors are only lent, so it names the `lasting` target too.
        """
        if target[0] != self.layout:
            raise RuntimeError(STALE)
        task = self._received_in = current_backward()
        join = None if self._join is None else self.waiting()
        if (task if join is None else join.task) == self._updated_in != -1:
            raise RuntimeError(
                "this backward has already updated EmbeddingTables from another call, which could "
                "not know of this one. Run forward and backward in `with tables.accumulate():`, "
                "and then call tables.update()"
            )
        if join is None and not (others or self.holds):
            self._updated_in = task
            self._enqueue(target, piece, [fetched])
        else:
            join = self.join()
            join.target = lasting or target
            join.pieces.append(_Held(piece, self.accumulating or bool(lasting), fetched))

    def finish(self, join: _Join) -> None:
        self._join = None
        if not join.retains_graph:
            self.unticketed = 0  # Or an output that was never used would count for ever.
        if join.pieces and self.accumulating:
            for held in (*self.kept[:1], *join.pieces):
                held.check_capture()
            self.kept += join.pieces
        elif join.pieces:
            self.update(join.target, *join.pieces)

    def update(self, target: Target, *latest: _Held) -> None:
        """If it fails, the kept pieces stay."""
        every = (*self.kept, *latest)
        if pieces := [tensor for held in every for tensor in held.on_this_stream()]:
            try:
                self._enqueue(target, pieces, [held.fetched for held in every])
            except MemoryError as error:
                raise_as_torch_does(error)
            self.discard()

    def _enqueue(self, target: Target, pieces: Piece, batches: list[Fetched | None]) -> None:
        if self.host is None:
            ops.update(*target, pieces)
            return
        with self.host.using(batches):
            ops.update(*target, pieces, *self.host.for_writing)
        self.host.release(batches)

    def discard(self) -> None:
        self.kept, self.holds = [], self.accumulating

    @contextlib.contextmanager
    def accumulate(self) -> Iterator[None]:
        before = self.accumulating
        self.accumulating = self.holds = True
        try:
            yield
        finally:
            self.accumulating, self.holds = before, before or bool(self.kept)

    def refuse_pending(self, action: str) -> None:
        if self.kept:
            raise RuntimeError(
                f"{action} would lose the accumulated gradients of {len(self.kept)} calls of "
                "EmbeddingTables; call update() or discard() first"
            )

    def watch_replays(self) -> None:
        """For the routes that give the anchor a gradient, which are those that may be replayed."""
        anchor = self.parameters["_grad_anchor"]
        if not self._watches and anchor.requires_grad and anchor.is_leaf:
            self._watches = True
            hook = functools.partial(_after_anchor_gradient, weakref.ref(self))
            anchor.register_post_accumulate_grad_hook(hook)


def _after_anchor_gradient(owner: "weakref.ref[Updater]", anchor: Tensor) -> None:
    anchor.grad = None  # Some optimizers fail on an empty one.
    updater = owner()
    if updater is not None and updater.holds and updater._received_in != current_backward():
        raise RuntimeError(
            "a replayed CUDA graph has updated EmbeddingTables at once, and cannot accumulate. "
            "Under torch.compile, run forward inside accumulate() too; make_graphed_callables "
            "cannot be used with it"
        )
