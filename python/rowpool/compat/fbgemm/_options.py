"""Reads FBGEMM's constructor arguments, and refuses those whose effect Rowpool lacks."""

from typing import Any, NamedTuple, NoReturn

import torch

from rowpool._layout import integer
from rowpool.compat.fbgemm._enums import EmbeddingLocation, SparseType, member_of

_FORMATS = {
    SparseType.FP32: "float32",
    SparseType.FP16: "float16",
    SparseType.BF16: "bfloat16",
    SparseType.FP8: "float8_e{}b{}",
    SparseType.INT8: "int8",
    SparseType.INT4: "int4",
    SparseType.INT2: "int2",
}
_OUTPUT_TYPES = (SparseType.FP32, SparseType.FP16, SparseType.BF16, SparseType.INT8)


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


def read_spec(given: Any, name: str, device: torch.device, enforce_hbm: bool) -> Spec:
    try:
        table, rows, dim, kind, location = given
    except (TypeError, ValueError):
        form = "(name, rows, dim, SparseType, EmbeddingLocation)"
        raise TypeError(f"{name} is {given!r}; it must be {form}") from None
    kind = member_of(SparseType, kind, f"{name}[3]")
    if kind not in _FORMATS:
        refuse(f"{name}[3]", kind, f"a table is one of {', '.join(one.name for one in _FORMATS)}")
    location = member_of(EmbeddingLocation, location, f"{name}[4]")
    check_location(location, f"{name}[4]", device, enforce_hbm)
    return Spec(table, integer(rows, f"{name}[1]"), integer(dim, f"{name}[2]"), kind, location)


def check_location(
    location: EmbeddingLocation, name: str, device: torch.device, enforce_hbm: bool
) -> None:
    if location == EmbeddingLocation.MTIA:
        refuse(name, location, "tables lie on a CPU or a GPU")
    if device.type != "meta" and (location == EmbeddingLocation.HOST) != (device.type == "cpu"):
        rule = "a CPU takes HOST, and a GPU DEVICE"
        raise ValueError(f"{name} is {location!r}, but the device is {device}: {rule}")
    if location.name.startswith("MANAGED") and not enforce_hbm:
        refuse(name, location, "a GPU's tables lie in its own memory. Use DEVICE or enforce_hbm")


def read_device(device: torch.device | str | int | None) -> torch.device:
    """With its index, as its tensors report it."""
    if device is None and not torch.cuda.is_available():
        raise ValueError('device is None, the current GPU, but there is none: pass device="cpu"')
    return torch.empty(0, device="cuda" if device is None else device).device


def read_output_dtype(output_dtype: SparseType) -> torch.dtype:
    kind = member_of(SparseType, output_dtype, "output_dtype")
    if kind not in _OUTPUT_TYPES:
        names = ", ".join(one.name for one in _OUTPUT_TYPES)
        refuse("output_dtype", kind, f"the output is one of {names}")
    return kind.as_dtype()
