"""The memory limit: the time that a workload's memory traffic takes by itself.

Forward reads the ids and each distinct row, and writes the output. Backward reads the ids and the
gradient, and reads and writes each distinct row and its state. Ids, output and gradient count at
the measured copy bandwidth. On a GPU the rows are timed with a kernel that only touches them. On
the CPU they count at the copy bandwidth too, which ignores both their latency and the caches.
"""

from functools import cache, partial

import torch

from rowpool.bench.report import LIMIT, Result
from rowpool.bench.timing import Round
from rowpool.bench.workloads import Batch, Workload, join, stack

# Far more than the caches hold.
COPY_BYTES = {"cuda": 2**30, "cpu": 2**28}


@cache
def copy_bandwidth(device: torch.device) -> float:
    """Bytes a microsecond, counting those read and those written."""
    source = torch.rand(COPY_BYTES[device.type] // 4, device=device)
    copy = partial(torch.zeros_like(source).copy_, source)
    return 2 * source.nbytes / Round([copy], device, capturable=False).microseconds()


@cache
def link_bandwidths(device: torch.device) -> tuple[float, float]:
    """Bytes a microsecond from pinned host memory to a GPU, and back, one way at a time."""
    host = torch.zeros(COPY_BYTES["cpu"], dtype=torch.uint8, pin_memory=True)
    there = host.to(device)
    inward, outward = (
        host.nbytes / Round([partial(to.copy_, source, True)], device, False).microseconds()
        for to, source in [(there, host), (host, there)]
    )
    return inward, outward


def copy_limit(name: str, phase: str, bytes_moved: int, device: torch.device) -> Result:
    return Result(name, phase, LIMIT, "ok", bytes_moved / copy_bandwidth(device))


def measure_limits(work: Workload, batches: list[Batch], device: torch.device) -> dict[str, float]:
    """Microseconds for a forward and for a step."""
    id_bytes = sum(bags.ids.nbytes for batch in batches for bags in batch) / len(batches)
    streams = (id_bytes + work.output_bytes()) / copy_bandwidth(device)
    rows_time = _time_rows if device.type == "cuda" else _estimate_rows
    read, update = rows_time(work, [_distinct_rows(work, batch) for batch in batches], device)
    return {"forward": streams + read, "step": 2 * streams + read + update}


def _distinct_rows(work: Workload, batch: Batch) -> dict[int, torch.Tensor]:
    """For each width, the rows that a batch touches in the stack of that width's tables."""
    return {
        dim: join(stack(work, batch, numbers))[0].unique().int()
        for dim, numbers in work.tables_by_dim().items()
    }


def _estimate_rows(
    work: Workload, batches: list[dict[int, torch.Tensor]], device: torch.device
) -> tuple[float, float]:
    counts = [(dim, len(rows)) for batch in batches for dim, rows in batch.items()]
    row_bytes = sum(work.row_stride(dim) * count for dim, count in counts)
    state_bytes = sum(count for _, count in counts) * torch.float32.itemsize
    each_byte = 1 / copy_bandwidth(device) / len(batches)
    return row_bytes * each_byte, 2 * (row_bytes + state_bytes) * each_byte


def _time_rows(
    work: Workload, batches: list[dict[int, torch.Tensor]], device: torch.device
) -> tuple[float, float]:
    from rowpool.bench.touch_rows import touch_rows  # Only GPU builds of PyTorch bring Triton.

    stacks = {}
    for dim, numbers in work.tables_by_dim().items():
        rows = sum(work.tables[number].rows for number in numbers)
        width = work.row_stride(dim) // work.dtype.itemsize
        table = torch.empty(rows, width, dtype=work.dtype, device=device).uniform_(-1, 1)
        stacks[dim] = (table.view(torch.int32), torch.rand(rows, device=device))

    def touch(batch: dict[int, torch.Tensor], update: bool) -> None:
        for dim, rows in batch.items():
            touch_rows(*stacks[dim], rows, update=update)

    read, update = (
        Round([partial(touch, batch, update) for batch in batches], device).microseconds()
        for update in (False, True)
    )
    return read, update
