"""Loads the native operators, and tells PyTorch's tracers the shapes of their results."""

from pathlib import Path

import torch
from torch import Tensor

import rowpool
from rowpool._layout import Layout, PackedLayout


def find_built(path: str) -> Path | None:
    """An editable install has two folders: the sources, and what was built."""
    return next(filter(Path.exists, (Path(folder, path) for folder in rowpool.__path__)), None)


if (_library := find_built("lib/librowpool_torch.so")) is None:
    raise ImportError(f"lib/librowpool_torch.so is not in {rowpool.__path__}: install Rowpool")
torch.ops.load_library(_library)

tables_forward = torch.ops.rowpool.tables_forward.default
check_tables = torch.ops.rowpool._check_tables.default
version = torch.ops.rowpool._version.default
backend_info = torch.ops.rowpool._backend_info.default
built_for = torch.ops.rowpool._built_for.default
name_private_device = torch.ops.rowpool._name_private_device.default
device_name = torch.ops.rowpool._device_name.default
count_faults = torch.ops.rowpool._count_faults.default
_take_faults = torch.ops.rowpool._take_faults.default
gpus_with_fault_records = torch.ops.rowpool._gpus_with_fault_records.default


def take_faults(record: int) -> tuple[int, str, int, int]:
    """Clears the record, and returns its count, and one fault's message, operator and kind."""
    count, message, operator, kind = _take_faults(record)
    return count, bytes(message).decode(), operator, kind


def trace_forward(
    layout: str,
    storage: Tensor,
    ids: Tensor,
    offsets: Tensor,
    per_sample_weights: Tensor | None,
    output_dtype: torch.dtype,
    *_: object,
) -> Tensor:
    # A single meta tensor among real ones also brings a call here.
    inputs = {"ids": ids, "offsets": offsets, "per_sample_weights": per_sample_weights}
    for name, tensor in inputs.items():
        if tensor is not None and tensor.device != storage.device:
            message = f"{name} is on {tensor.device}, but the tables are on {storage.device}"
            raise ValueError(message)
    tables = (PackedLayout if storage.dtype == torch.uint8 else Layout).decode(layout)
    batch_size = (offsets.numel() - 1) // len(tables.feature_tables)
    rows = ids.numel() if tables.pooling == "none" else batch_size
    columns = tables.output_columns(int8=output_dtype == torch.uint8)
    return storage.new_empty((rows, columns), dtype=output_dtype)


torch.library.register_fake(tables_forward, trace_forward)
