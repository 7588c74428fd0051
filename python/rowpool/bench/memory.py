"""How much memory a device has left."""

import gc
from pathlib import Path

import torch


def release_memory() -> None:
    """Frees what the last contender left, so that the next one's tables fit."""
    gc.collect()
    torch.cuda.empty_cache()


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    fields = Path("/proc/meminfo").read_text().split()
    return int(fields[fields.index("MemAvailable:") + 1]) * 1024
