"""Frequencies, from which a kernel forms its own angles."""

import math
import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from rowpool._capture import is_capturing
from rowpool._checks import FLOAT_DTYPES, Device, check_dtype, check_tensor
from rowpool._faults import raise_as_torch_does
from rowpool._gpu import lacks_float64
from rowpool._internals import is_in_dispatch_mode
from rowpool._numbers import integer, positive
from rowpool._rope_ops import FREQUENCIES, TABLE
from rowpool.rotary._scaling import Scaling

_DTYPES = (torch.float64, *FLOAT_DTYPES)


def _has_values(tensor: Tensor) -> bool:
    is_traced = torch.compiler.is_compiling() or is_in_dispatch_mode() or is_capturing()
    return not (is_traced or tensor.is_meta)


class Frequencies(NamedTuple):
    """Each pair's frequency, and the amplitude of the cosines and sines.

    `turns` is int64 and counts 2^-64 of a turn for each position. So an angle is exact at any
    position, and a model's `half()` leaves a buffer of them alone.
    """

    turns: Tensor
    amplitude: float = 1.0

    @classmethod
    def from_radians(cls, radians: Tensor, amplitude: float = 1.0) -> "Frequencies":
        """From radians for each position, such as a model's `inv_freq`, on the same device."""
        check_tensor(radians, "radians", _DTYPES)
        if radians.dim() != 1:
            raise ValueError(f"radians has shape {list(radians.shape)}; it must be 1-D")
        if radians.requires_grad and torch.is_grad_enabled():
            raise ValueError("radians requires grad, which is not supported; detach it")
        if _has_values(radians) and not radians.isfinite().all():
            raise ValueError(f"radians holds {radians[~radians.isfinite()][0]}; it must be finite")
        if lacks_float64(radians.device):
            return cls.from_radians(radians.cpu(), amplitude).to(radians.device)
        turns = (radians.double() / math.tau).frac()
        # From -1/2 up to 1/2, which is what int64 holds.
        turns = turns - (turns >= 0.5).double() + (turns < -0.5).double()
        return cls((turns * 2.0**64).long(), positive(amplitude, "amplitude"))

    def to(self, device: torch.device | str | int) -> "Frequencies":
        if isinstance(device, torch.dtype):
            raise TypeError(f"device is {device}; frequencies serve every dtype as they are")
        return Frequencies(self.turns.to(device=device), self.amplitude)

    def table(self, rows: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """[rows, rotary_dim]: each position's cosines and then its sines, from position 0."""
        check_dtype(dtype, "dtype", _DTYPES)
        if not isinstance(rows, (numbers.Integral, torch.SymInt)):
            raise TypeError(f"rows is of type {type(rows).__name__}; it must be an int")
        try:
            table: Tensor = TABLE(self.turns, self.amplitude, rows, dtype)
        except MemoryError as error:
            raise_as_torch_does(error)
        return table


def frequencies(
    rotary_dim: int,
    theta: float = 10000.0,
    scaling: Scaling | None = None,
    *,
    length: int | None = None,
    device: Device = None,
) -> Frequencies:
    """Pair i turns by `theta ** (-2 * i / rotary_dim)` radians a position, before any scaling.

    `length` is the longest sequence that will be rotated. Only `DynamicNtk` and `LongRope` follow
    it, and without it they serve their original length.
    """
    fields = {}
    if isinstance(scaling, Scaling):
        fields = scaling._fields(0 if length is None else integer(length, "length"))
        fields["factor"] = float(scaling.factor)
    elif scaling is not None:
        raise TypeError(f"scaling is {scaling!r}; it must be a rule of rowpool.rotary, or None")
    rotary_dim = integer(rotary_dim, "rotary_dim")
    turns, amplitude = FREQUENCIES(rotary_dim, positive(theta, "theta"), **fields)
    return Frequencies(torch.tensor(turns, dtype=torch.int64, device=device), amplitude)
