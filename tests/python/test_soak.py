"""Many mixed calls from several threads and streams: no result is wrong, and no memory grows.

ROWPOOL_SOAK_CALLS sets their number, and `pytest -s` shows the figures. A first round on one thread
is held to the CPU's results, and every later one must repeat its bits.
"""

import ctypes
import gc
import math
import os
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import rowpool
from soak_calls import Round, Shared

CALLS = int(os.environ.get("ROWPOOL_SOAK_CALLS", "10000"))
THREADS, STAGES = 4, 5  # The first stage warms the allocators up.
# Allocators keep a little more as threads interleave in new ways. None of it depends on CALLS.
SLACK = {
    "Python objects": 500,
    "heap bytes": 2**19,
    "resident bytes": 2**25,
    "GPU bytes in tensors": 0,
    "GPU bytes reserved": 2**23,
    "GPU bytes by the driver": 2**23,
}


class MallocInfo(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]
    MAPPED, IN_USE = 4, 7


def measure_memory(device):
    gc.collect()
    sys._clear_type_cache()  # It keeps thousands of the names that getattr was given.
    query = ctypes.CDLL(None).mallinfo2
    query.restype = MallocInfo
    counts, pages = query().counts, int(Path("/proc/self/statm").read_text().split()[1])
    memory = {
        "Python objects": sys.getallocatedblocks(),
        "heap bytes": counts[MallocInfo.MAPPED] + counts[MallocInfo.IN_USE],
        "resident bytes": pages * os.sysconf("SC_PAGE_SIZE"),
    }
    if device == "cuda":
        memory["GPU bytes in tensors"] = torch.cuda.memory_allocated()
        memory["GPU bytes reserved"] = torch.cuda.memory_reserved()
        if "PYTEST_XDIST_WORKER" not in os.environ:  # The driver counts every process.
            free, total = torch.cuda.mem_get_info()
            memory["GPU bytes by the driver"] = total - free
    return memory


def faults_in(error):
    return int(re.search(r"faults in all: (\d+)", str(error))[1])


class Worker:
    def __init__(self, shared, seed):
        self.round = Round(shared, seed)
        self.calls = sum(step.calls for step in self.round.steps)
        self.streams = [torch.cuda.Stream() for _ in range(2 * shared.weight.is_cuda)]
        self.raised = 0

    def take(self, step):
        if not self.streams:
            if step.spoiled:
                with pytest.raises(IndexError):
                    step.spoiled()
                self.raised += 1
            return step.run()
        while True:
            try:
                return (step.spoiled or step.run)()
            except IndexError as error:  # An earlier call's fault, of any thread.
                self.raised += faults_in(error)

    def learn(self, reference):
        """Runs the first round."""
        self.names, outputs = [], []
        for step, model in zip(self.round.steps, reference.steps, strict=True):
            for found, wanted in zip(self.take(step), model.run(), strict=True):
                # Other tests hold each operator to its last bits; 16-bit training drifts.
                torch.testing.assert_close(
                    found.detach().cpu(), wanted.detach(), rtol=0.02, atol=0.05, msg=step.name
                )
                self.names.append(step.name)
                outputs.append(found.detach())
        self.expected = torch.cat([output.flatten().float() for output in outputs])
        self.found = torch.empty_like(self.expected)
        self.wrong = torch.zeros_like(self.expected, dtype=torch.bool)
        self.sizes = [output.numel() for output in outputs]
        parts = zip(self.found.split(self.sizes), outputs, strict=True)
        self.slots = [part.view(output.shape) for part, output in parts]

    def repeat(self):
        outputs = [output for step in self.round.steps for output in self.take(step)]
        with torch.no_grad():
            torch._foreach_copy_(self.slots, outputs)
            torch._foreach_zero_(outputs)  # Or the next round could find its results in place.
        self.wrong |= self.found != self.expected

    def run(self, rounds):
        for _ in range(rounds):
            if self.streams:
                self.streams.reverse()
                self.streams[0].wait_stream(self.streams[1])
                torch.cuda.set_stream(self.streams[0])
            self.repeat()

    def wrong_steps(self):
        parts = zip(self.names, self.wrong.cpu().split(self.sizes), strict=True)
        return [name for name, part in parts if part.any()]


def count_faults(shared, workers):
    """All so far. It waits for the device."""
    try:
        rowpool.check()
    except IndexError as error:
        workers[0].raised += faults_in(error)
    modules = [*shared.modules, *(one for w in workers for one in w.round.trained.values())]
    return sum(worker.raised for worker in workers) + sum(one.fault_count for one in modules)


def test_mixed_calls_stay_right_and_take_no_more_memory(device):
    shared, on_cpu = Shared(device), Shared("cpu")
    workers = [Worker(shared, seed) for seed in range(THREADS)]
    for seed, worker in enumerate(workers):
        worker.learn(Round(on_cpu, seed))
    bad_calls = sum(step.spoiled is not None for w in workers for step in w.round.steps)
    first_faults, calls = count_faults(shared, workers), sum(worker.calls for worker in workers)
    assert first_faults >= bad_calls > 0
    rounds = max(math.ceil(CALLS / STAGES / calls), 2)  # One for each stream.
    start, memory = time.perf_counter(), []

    with ThreadPoolExecutor(THREADS) as pool:
        for stage in range(1, STAGES + 1):
            list(pool.map(Worker.run, workers, [rounds] * THREADS))
            faults = count_faults(shared, workers)
            wrong = Counter(name for worker in workers for name in worker.wrong_steps())
            memory.append(measure_memory(device))
            done, seconds = stage * rounds, time.perf_counter() - start
            print(
                f"\n{device}: {done * calls} calls in {seconds:.1f} s, {done * bad_calls} of them "
                f"bad, {faults - first_faults} faults, {wrong.total()} wrong; {memory[-1]}",
                end="",
                flush=True,
            )
            assert not wrong

    growth = {name: last - memory[0][name] for name, last in memory[-1].items()}
    print(f"\n{device}: growth after the first {rounds * calls} calls: {growth}")
    assert {name: grown for name, grown in growth.items() if grown > SLACK[name]} == {}
    assert faults == (1 + STAGES * rounds) * first_faults  # None is lost, or counted twice.


def test_taking_faults_keeps_no_memory():
    """On a GPU, each fault that is raised goes this way."""
    tables, takes = rowpool.nn.EmbeddingTables([(1, 1)]), 20_000
    before = measure_memory("cpu")["heap bytes"]
    assert all(tables.take_faults() == (0, "") for _ in range(takes))
    assert measure_memory("cpu")["heap bytes"] - before < 8 * takes
