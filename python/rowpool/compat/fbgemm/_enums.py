"""FBGEMM's enums, with its names and values."""

import enum
from typing import Any, NamedTuple, TypeVar

import torch


class EmbeddingLocation(enum.IntEnum):
    DEVICE = 0
    MANAGED = 1
    MANAGED_CACHING = 2
    HOST = 3
    MTIA = 4


class ComputeDevice(enum.IntEnum):
    CPU = 0
    CUDA = 1
    MTIA = 2


class WeightDecayMode(enum.IntEnum):
    NONE = 0
    L2 = 1
    DECOUPLE = 2
    COUNTER = 3
    COWCLIP = 4
    DECOUPLE_GLOBAL = 5


class PoolingMode(enum.IntEnum):
    SUM = 0
    MEAN = 1
    NONE = 2

    def do_pooling(self) -> bool:
        return self != PoolingMode.NONE


class BoundsCheckMode(enum.IntEnum):
    FATAL = 0
    WARNING = 1
    IGNORE = 2
    NONE = 3
    V2_IGNORE = 4
    V2_WARNING = 5
    V2_FATAL = 6


class CacheAlgorithm(enum.Enum):
    LRU = 0
    LFU = 1


class RecordCacheMetrics(NamedTuple):
    record_cache_miss_counter: bool
    record_tablewise_cache_miss: bool


class _TextEnum(enum.Enum):
    """A member equals FBGEMM's of the same name, so FBGEMM's own code takes it too."""

    def __str__(self) -> str:
        return str(self.value)

    def __eq__(self, other: object) -> bool:
        return _is_member(other, type(self)) and self.value == getattr(other, "value", None)

    def __hash__(self) -> int:
        return hash(self.name)


class EmbOptimType(_TextEnum):
    SGD = "sgd"
    EXACT_SGD = "exact_sgd"
    LAMB = "lamb"
    ADAM = "adam"
    EXACT_ADAGRAD = "exact_adagrad"
    EXACT_ROWWISE_ADAGRAD = "exact_row_wise_adagrad"
    LARS_SGD = "lars_sgd"
    PARTIAL_ROWWISE_ADAM = "partial_row_wise_adam"
    PARTIAL_ROWWISE_LAMB = "partial_row_wise_lamb"
    ROWWISE_ADAGRAD = "row_wise_adagrad"
    SHAMPOO = "shampoo"
    SHAMPOO_V2 = "shampoo_v2"
    MADGRAD = "madgrad"
    EXACT_ROWWISE_WEIGHTED_ADAGRAD = "exact_row_wise_weighted_adagrad"
    ENSEMBLE_ROWWISE_ADAGRAD = "ensemble_row_wise_adagrad"
    EMAINPLACE_ROWWISE_ADAGRAD = "ema_in_place_row_wise_adagrad"
    NONE = "none"


OptimType = EmbOptimType  # Its name in FBGEMM's training module.


class SparseType(_TextEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    FP8 = "fp8"
    NFP8 = "nfp8"
    INT8 = "int8"
    INT4 = "int4"
    INT2 = "int2"
    BF16 = "bf16"
    MX4 = "mx4"

    @staticmethod
    def from_int(ty: int) -> "SparseType":
        return _type_with("number", ty)

    @staticmethod
    def from_dtype(dtype: torch.dtype, is_mx: bool = False) -> "SparseType":
        if dtype in (torch.uint8, torch.int8):
            return SparseType.MX4 if is_mx else SparseType.INT8
        return _type_with("dtype", dtype)

    def as_int(self) -> int:
        return _FACTS[self].number

    def as_dtype(self) -> torch.dtype:
        return _FACTS[self].dtype

    def bit_rate(self) -> int:
        return _FACTS[self].bits

    def align_size(self) -> int:
        """The elements in 32 bits."""
        return 32 // self.bit_rate()

    def is_float(self) -> bool:
        return "fp" in self.value or self is SparseType.BF16


class _Facts(NamedTuple):
    number: int
    bits: int
    dtype: torch.dtype


_FACTS = {
    SparseType.FP32: _Facts(0, 32, torch.float32),
    SparseType.FP16: _Facts(1, 16, torch.float16),
    SparseType.INT8: _Facts(2, 8, torch.uint8),
    SparseType.INT4: _Facts(3, 4, torch.quint4x2),
    SparseType.INT2: _Facts(4, 2, torch.quint2x4),
    SparseType.BF16: _Facts(5, 16, torch.bfloat16),
    SparseType.FP8: _Facts(6, 8, torch.uint8),
    SparseType.MX4: _Facts(8, 4, torch.uint8),
    SparseType.NFP8: _Facts(9, 8, torch.float8_e4m3fn),
}


def _type_with(fact: str, value: object) -> SparseType:
    for member, facts in _FACTS.items():
        if getattr(facts, fact) == value:
            return member
    raise ValueError(f"no SparseType has the {fact} {value}")


def _is_member(value: object, kind: type[enum.Enum]) -> bool:
    return isinstance(value, enum.Enum) and type(value).__name__ == kind.__name__


Member = TypeVar("Member", bound=enum.Enum)


def member_of(kind: type[Member], value: Any, name: str) -> Member:
    """Ours for a member of ours or of FBGEMM's, or for a member's plain value."""
    try:
        return kind(value.value if _is_member(value, kind) else _plain(value))
    except ValueError:
        raise ValueError(f"{name} is {value!r}; it must be a {kind.__name__}") from None


def _plain(value: object) -> object:
    """A member of another IntEnum would pass for a number."""
    return None if isinstance(value, enum.Enum) else value
