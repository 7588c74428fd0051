"""Reads FBGEMM's constructor arguments, and refuses those whose effect Rowpool lacks."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from rowpool._gpu import GPU_TYPE, has_gpu
from rowpool._numbers import integer
from rowpool.compat.fbgemm._enums import (
    CacheAlgorithm,
    ComputeDevice,
    EmbeddingLocation,
    RecordCacheMetrics,
    SparseType,
    member_of,
)

_FORMATS = {
    SparseType.FP32: "float32",
    SparseType.FP16: "float16",
    SparseType.BF16: "bfloat16",
    SparseType.FP8: "float8_e{}b{}",
    SparseType.INT8: "int8",
    SparseType.INT4: "int4",
    SparseType.INT2: "int2",
}
FLOAT_TYPES = (SparseType.FP32, SparseType.FP16, SparseType.BF16)


def refuse(name: str, value: object, reason: str) -> NoReturn:
    raise NotImplementedError(f"{name} is {value!r}, which Rowpool does not support: {reason}")


class Spec(NamedTuple):
    name: str
    rows: int
    dim: int
    kind: SparseType
    location: EmbeddingLocation

    def row_format(self, fp8_exponent_bits: int, fp8_exponent_bias: int) -> str:
        return _FORMATS[self.kind].format(fp8_exponent_bits, fp8_exponent_bias)


def read_spec(given: Any, name: str, device: torch.device) -> Spec:
    try:
        table, rows, dim, kind, location = given
    except (TypeError, ValueError):
        form = "(name, rows, dim, SparseType, EmbeddingLocation)"
        raise TypeError(f"{name} is {given!r}; it must be {form}") from None
    kind = member_of(SparseType, kind, f"{name}[3]")
    if kind not in _FORMATS:
        refuse(f"{name}[3]", kind, f"a table is one of {', '.join(one.name for one in _FORMATS)}")
    location = member_of(EmbeddingLocation, location, f"{name}[4]")
    check_location(location, f"{name}[4]", device)
    return Spec(table, integer(rows, f"{name}[1]"), integer(dim, f"{name}[2]"), kind, location)


class TrainingSpec(NamedTuple):
    rows: int
    dim: int
    location: EmbeddingLocation
    compute_device: ComputeDevice


def read_training_specs(
    given: Iterable[Any], device: torch.device | str | int | None
) -> tuple[list[TrainingSpec], torch.device]:
    """Also returns the device, which by default is the tables' compute device."""
    specs = [_read_training_spec(one, f"embedding_specs[{k}]") for k, one in enumerate(given)]
    if not specs:
        raise ValueError("embedding_specs is empty; it must hold at least one table")
    on_cpu = specs[0].compute_device == ComputeDevice.CPU
    device = read_device("cpu" if device is None and on_cpu else device)
    for table, spec in enumerate(specs):
        name = f"embedding_specs[{table}]"
        if spec.compute_device != specs[0].compute_device:
            raise ValueError(f"{name}[3] is {spec.compute_device!r}; all tables must have the same")
        if device.type != "meta" and on_cpu != (device.type == "cpu"):
            raise ValueError(f"{name}[3] is {spec.compute_device!r}, but the device is {device}")
        check_location(spec.location, f"{name}[2]", device)
    return specs, device


def _read_training_spec(given: Any, name: str) -> TrainingSpec:
    try:
        rows, dim, location, compute_device = given
    except (TypeError, ValueError):
        form = "(rows, dim, EmbeddingLocation, ComputeDevice)"
        raise TypeError(f"{name} is {given!r}; it must be {form}") from None
    compute_device = member_of(ComputeDevice, compute_device, f"{name}[3]")
    if compute_device == ComputeDevice.MTIA:
        refuse(f"{name}[3]", compute_device, "tables lie on a CPU or a GPU")
    location = member_of(EmbeddingLocation, location, f"{name}[2]")
    shape = integer(rows, f"{name}[0]"), integer(dim, f"{name}[1]")
    return TrainingSpec(*shape, location, compute_device)


def check_cache_options(
    algorithm: CacheAlgorithm, metrics: RecordCacheMetrics | None, gathers_stats: bool | None
) -> None:
    member_of(CacheAlgorithm, algorithm, "cache_algorithm")
    if any(metrics or ()):
        refuse("record_cache_metrics", metrics, "use tables.cache_counts()")
    if gathers_stats:
        refuse("gather_uvm_cache_stats", gathers_stats, "use tables.cache_counts()")


def check_index_type(dtype: torch.dtype, name: str) -> None:
    if dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} is {dtype}; it must be int32 or int64")


def check_location(location: EmbeddingLocation, name: str, device: torch.device) -> None:
    if location == EmbeddingLocation.MTIA:
        refuse(name, location, "tables lie on a CPU or a GPU")
    if device.type != "meta" and (location == EmbeddingLocation.HOST) != (device.type == "cpu"):
        rule = "a CPU takes HOST, and a GPU DEVICE, MANAGED or MANAGED_CACHING"
        raise ValueError(f"{name} is {location!r}, but the device is {device}: {rule}")


def is_managed(location: EmbeddingLocation) -> bool:
    return location in (EmbeddingLocation.MANAGED, EmbeddingLocation.MANAGED_CACHING)


def read_placement(
    specs: Sequence[Spec | TrainingSpec], enforce_hbm: bool, load_factor: float, slots: int
) -> dict[str, Any]:
    """The tables' `host_tables` and `cache_fraction`. `slots`, unless 0, sizes the cache."""
    if enforce_hbm:
        return {}
    cached = [spec.rows * (spec.location == EmbeddingLocation.MANAGED_CACHING) for spec in specs]
    if any(cached) and slots > 0:
        load_factor = slots / sum(cached)
    elif any(cached) and not load_factor > 0:
        raise ValueError(f"cache_load_factor is {load_factor}; it must be above 0")
    return {
        "host_tables": [table for table, spec in enumerate(specs) if is_managed(spec.location)],
        "cache_fraction": [min(load_factor, 1) if rows else 0 for rows in cached],
    }


def read_device(device: torch.device | str | int | None) -> torch.device:
    """With its index, as its tensors report it."""
    if device is None and not has_gpu():
        raise ValueError('device is None, the current GPU, but there is none: pass device="cpu"')
    return torch.empty(0, device=GPU_TYPE if device is None else device).device


def read_dtype(given: SparseType, name: str, allowed: Sequence[SparseType]) -> torch.dtype:
    kind = member_of(SparseType, given, name)
    if kind not in allowed:
        refuse(name, kind, f"it is one of {', '.join(one.name for one in allowed)}")
    return kind.as_dtype()
