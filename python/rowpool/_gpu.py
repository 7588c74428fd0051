"""The one kind of GPU that this build serves, as PyTorch knows it."""

from typing import Any

import torch

from rowpool import _ops
from rowpool._internals import private_device_name

VENDOR: str  # The build's ROWPOOL_GPU.
GPU_TYPE: str  # "cuda", "musa" or "mlu". A CPU-only build says "cuda", and refuses it.
VENDOR, GPU_TYPE = _ops.built_for()

_ops.name_private_device(private_device_name())

_WITHOUT_FLOAT64 = ("bang", "corex", "musa")


def is_gpu(device: torch.device) -> bool:
    return device.type == GPU_TYPE


def gpu_module() -> Any:
    """torch.cuda, or its like. None until the vendor's plug-in has been imported."""
    return getattr(torch, GPU_TYPE, None)


def has_gpu() -> bool:
    module = gpu_module()
    return module is not None and module.is_available()


def lacks_float64(device: torch.device) -> bool:
    """PyTorch may then compute it in float32, without a word."""
    return VENDOR in _WITHOUT_FLOAT64 and is_gpu(device)
