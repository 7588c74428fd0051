"""The order of a cache's calls across streams, on streams that only note what they await."""

import itertools
import random
from typing import NamedTuple

import pytest
import torch

from rowpool.nn import _cache_order
from rowpool.nn._cache_order import MOST_LOCKED_BATCHES, PREFETCHES_BETWEEN_UNLOCKS, CacheOrder


class Stream:
    def __init__(self):
        self.done = set()  # The calls that end before its next one starts.

    def record_event(self):
        return frozenset(self.done)

    def wait_event(self, event):
        self.done |= event

    def wait_stream(self, other):
        self.done |= other.done


class Call(NamedTuple):
    after: frozenset
    batches: tuple  # The prefetches whose rows it uses, with None for any row.
    locked: int | None  # Of a prefetch.


class Device:
    def __init__(self, monkeypatch):
        self.stream, self.capture, self.calls, self.prefetches = Stream(), None, [], []
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: self.stream)
        monkeypatch.setattr(_cache_order, "current_capture", lambda: self.capture)
        self.flushes = []
        self.order = CacheOrder(torch.device("cuda"))

    def enqueue(self, batches=(), locked=None):
        numbers = tuple(batch and batch.number for batch in batches)
        self.calls.append(Call(self.stream.record_event(), numbers, locked))
        self.stream.done.add(len(self.calls) - 1)

    def _fetch(self, locked):
        self.prefetches.append(len(self.calls))
        self.enqueue(locked=locked)

    def prefetch(self, inputs):
        self.order.prefetch(inputs, self._fetch)
        return self.calls[-1].locked

    def forward(self, inputs):
        with self.order.looking_up(inputs, self._fetch) as batch:
            self.enqueue([batch])
        return batch

    def update(self, *batches):
        with self.order.using(batches):
            self.enqueue(batches)
        self.order.release(batches)

    def flush(self):
        with self.order.alone():
            self.flushes.append(len(self.calls))
            self.enqueue([None])

    def beside(self, at):
        after = self.calls[at].after
        others = (call for i, call in enumerate(self.calls) if i != at and i not in after)
        return [call for call in others if at not in call.after]

    def overlaps(self):
        """Checks the contract of rowpool_tables_prefetch, and counts the calls beside one."""
        assert not any(map(self.beside, self.flushes))
        count = 0
        for number, at in enumerate(self.prefetches):
            prefetch = self.calls[at]
            for call in self.beside(at):
                assert call.locked is None
                for batch in call.batches:
                    assert batch is not None
                    assert 0 < number - batch <= prefetch.locked
                    assert self.prefetches[batch] in call.after
                count += 1
        return count


@pytest.fixture
def gpu(monkeypatch):
    return Device(monkeypatch)


def new_inputs():
    return torch.zeros(1), torch.zeros(1), None


@pytest.mark.parametrize("seed", range(20))
def test_any_calls_on_any_streams_keep_the_contract(gpu, seed):
    draw, streams = random.Random(seed), [gpu.stream, Stream(), Stream()]
    waiting, open_batches = [new_inputs()], []
    gpu.prefetch(waiting[0])
    for _ in range(150):
        gpu.stream, action = draw.choice(streams), draw.random()
        if action < 0.3:
            waiting.append(new_inputs())
            gpu.prefetch(waiting[-1])
        elif action < 0.65:
            open_batches.append(gpu.forward(waiting.pop(0) if waiting else new_inputs()))
        elif action < 0.9 and open_batches:
            gpu.update(*(open_batches.pop() for _ in open_batches[: draw.randint(1, 2)]))
        elif action < 0.95:
            gpu.flush()
        else:
            gpu.update(draw.choice([None, *open_batches]))
    assert gpu.overlaps() > 0


def test_a_step_runs_beside_the_next_prefetch(gpu):
    main, side, batches = gpu.stream, Stream(), [new_inputs() for _ in range(6)]
    gpu.prefetch(batches[0])
    for now, following in itertools.pairwise(batches):
        gpu.stream = side
        assert gpu.prefetch(following) == 1
        gpu.stream = main
        gpu.update(gpu.forward(now))
    assert (len(gpu.prefetches), gpu.overlaps()) == (6, 10)


def test_the_pipeline_starts_itself_and_comes_back_after_each_unlock(gpu):
    main, side, batch = gpu.stream, Stream(), new_inputs()
    steps = PREFETCHES_BETWEEN_UNLOCKS + 10
    for _ in range(steps):
        gpu.stream = side
        gpu.prefetch(following := new_inputs())
        gpu.stream = main
        gpu.update(gpu.forward(batch))
        batch = following
    locked = [gpu.calls[at].locked for at in gpu.prefetches]
    assert len(locked) == steps + 2
    assert [number for number, count in enumerate(locked) if count == 0] == [0, steps - 10]
    assert gpu.overlaps() == 2 * (steps - 2)


def test_a_forward_of_copies_prefetches_again_and_its_update_overlaps(gpu):
    main, side, batch = gpu.stream, Stream(), None
    for _ in range(5):
        batch = gpu.forward(new_inputs())
        gpu.stream = side
        assert gpu.prefetch(new_inputs()) == 1
        gpu.stream = main
        gpu.update(batch)
    assert gpu.overlaps() == 5


def test_a_batch_that_changed_is_prefetched_again(gpu):
    gpu.prefetch(inputs := new_inputs())
    inputs[0].add_(1)
    assert gpu.forward(inputs).number == 1


@torch.inference_mode()
def test_only_the_last_prefetch_of_a_refilled_buffer_counts(gpu):
    gpu.prefetch(inputs := new_inputs())
    inputs[0].add_(1)
    gpu.prefetch(inputs)
    assert [gpu.forward(inputs).number for _ in range(2)] == [1, 2]


def test_each_prefetch_waits_for_the_work_that_may_make_its_ids(gpu):
    main, gpu.stream = gpu.stream, Stream()
    for work in ("first ids", "second ids"):
        main.done.add(work)
        gpu.prefetch(new_inputs())
        assert work in gpu.calls[-1].after


def test_a_batch_with_no_backward_loses_its_lock(gpu):
    gpu.forward(new_inputs())
    for _ in range(MOST_LOCKED_BATCHES + 1):
        gpu.update(gpu.forward(new_inputs()))
    locked = [gpu.calls[at].locked for at in gpu.prefetches]
    assert locked == [*range(MOST_LOCKED_BATCHES + 1), 0]


def test_nothing_waits_across_the_edge_of_a_capture(gpu):
    gpu.prefetch(inputs := new_inputs())
    for gpu.capture in (7, None):
        gpu.stream, first = Stream(), len(gpu.calls)
        gpu.forward(inputs)
        assert gpu.stream.done == {first, first + 1}
