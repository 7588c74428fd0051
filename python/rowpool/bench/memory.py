"""How much memory a device has left."""

import gc
import time
from pathlib import Path

import torch

WIPED_BYTES_A_SECOND = 100e9  # A low estimate.


def release_memory() -> None:
    """Frees what the last contender left, so that the next one's tables fit."""
    gc.collect()
    reserved = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    # The driver wipes freed memory in the background, which would slow the next timing.
    time.sleep((reserved - torch.cuda.memory_reserved()) / WIPED_BYTES_A_SECOND)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    fields = Path("/proc/meminfo").read_text().split()
    return int(fields[fields.index("MemAvailable:") + 1]) * 1024
