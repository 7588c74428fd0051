"""The sizes of FBGEMM's inference rows, and work on their bytes that TorchScript can compile."""

import torch
from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined]

from rowpool.compat.fbgemm._enums import SparseType, member_of

DEFAULT_SCALE_BIAS_SIZE_IN_BYTES = 4
CACHE_LINE_BYTES = 128


def round_up(a: int, b: int) -> int:
    return a + -a % b


def align_to_cacheline(a: int) -> int:
    return round_up(a, CACHE_LINE_BYTES)


def unpadded_row_size_in_bytes(
    dim: int,
    weight_ty: SparseType,
    scale_bias_size_in_bytes: int = DEFAULT_SCALE_BIAS_SIZE_IN_BYTES,
) -> int:
    kind = member_of(SparseType, weight_ty, "weight_ty")
    codes = round_up(dim * kind.bit_rate(), 8) // 8
    return codes if kind.is_float() else codes + scale_bias_size_in_bytes


def rounded_row_size_in_bytes(
    dim: int,
    weight_ty: SparseType,
    row_alignment: int,
    scale_bias_size_in_bytes: int = DEFAULT_SCALE_BIAS_SIZE_IN_BYTES,
) -> int:
    unpadded = unpadded_row_size_in_bytes(dim, weight_ty, scale_bias_size_in_bytes)
    return round_up(unpadded, row_alignment)


def split_rows(
    rows: Tensor, front: int, used: int, mode: int
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """A row has `used` bytes before its padding. The first `front` are its scale and bias."""
    if mode == 0:
        return rows, None, None
    codes = rows[:, front:used]
    if front == 0:
        return codes, None, None
    if mode == 1:
        return codes, rows[:, :front], None
    halves = _as_float16(rows[:, :front])
    return codes, halves[:, :1], halves[:, 1:]


def _as_float16(pairs: Tensor) -> Tensor:
    if pairs.stride(0) % 2 == 1 or pairs.storage_offset() % 2 == 1:
        raise ValueError("split_scale_bias_mode 2 needs rows at even addresses: set row_alignment")
    if not is_scripting():
        return pairs.view(torch.float16)
    raise RuntimeError("split_scale_bias_mode 2 needs a view that TorchScript lacks: use mode 1")


def check_bytes(given: Tensor, name: str, rows: int, widths: list[int]) -> None:
    """copy_ alone would broadcast a wrong shape, and cast floats to garbage."""
    if given.element_size() != 1 or given.is_floating_point():
        raise TypeError(f"{name} must hold bytes, as uint8")
    if given.dim() != 2 or given.size(0) != rows or given.size(1) not in widths:
        raise ValueError(f"{name} has shape {list(given.shape)}; it must be {[rows, widths[0]]}")


def replace_rows(table: Tensor, rows: list[int], values: Tensor) -> None:
    """Of several that name one row the last counts, which index_copy_ does not promise."""
    last: dict[int, int] = {}
    for position, row in enumerate(rows):
        last[row] = position  # noqa: PERF403 - TorchScript needs the loop.
    targets = torch.tensor(list(last.keys()), dtype=torch.int64, device=table.device)
    sources = torch.tensor(list(last.values()), dtype=torch.int64, device=values.device)
    table[:, : values.size(1)].index_copy_(0, targets, values[sources].to(table))


def fill_randomly(codes: Tensor, scale_and_bias: Tensor | None, kind: SparseType) -> None:
    """Unlike random bytes, the rows are finite. But for FP8's, they lie between -1 and 1."""
    if kind.bit_rate() > 8:
        codes.view(kind.as_dtype()).uniform_(-1, 1)
        return
    codes.random_(256)
    if scale_and_bias is not None:
        pair = [2 / (2 ** kind.bit_rate() - 1), -1]
        scale_and_bias.copy_(codes.new_tensor(pair, dtype=torch.float16).view(torch.uint8))
