"""The shapes of the RoPE workloads, and their activations and positions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from rowpool import rotary
from rowpool.bench.rope_formula import THETA
from rowpool.bench.workloads import BATCHES

DTYPE = torch.bfloat16
Q_HEADS, KV_HEADS = 32, 8
MOST_DECODED = 64  # Up to so many tokens are a decode step, where each has a random position.
TRANSPOSED_SEQUENCES, RAGGED_SEQUENCES = 8, 64
AXIS_GAP = 1000  # Between a token's positions on two axes.


@dataclass(frozen=True)
class Rope:
    """By default in place on a packed QKV, with int64 positions, a float32 table and NeoX pairs."""

    summary: str
    tokens: int
    table_rows: int = 131_072
    head_dim: int = 128
    rotary_dim: int = 128
    interleaved: bool = False
    inplace: bool = True
    transposed: bool = False  # Stored as [batch, heads, seq, dim].
    has_table: bool = True
    ragged: bool = False
    sections: tuple[int, ...] = ()  # M-RoPE's.
    q_heads: int = Q_HEADS
    kv_heads: int = KV_HEADS
    dtype: torch.dtype = DTYPE

    @property
    def axes(self) -> tuple[int, ...] | None:
        return rotary.section_axes(self.sections) if self.sections else None

    def head_bytes(self, heads: int) -> int:
        """Of so many heads of every token."""
        return self.tokens * heads * self.head_dim * self.dtype.itemsize

    def bytes_moved(self) -> int:
        """In place, only the rotated elements move. Each token reads a row's worth of the table."""
        width = self.rotary_dim if self.inplace else self.head_dim
        data = 2 * (self.q_heads + self.kv_heads) * width * self.dtype.itemsize
        positions = 0 if self.ragged else max(1, len(self.sections)) * torch.int64.itemsize
        angles = self.rotary_dim * torch.float32.itemsize if self.has_table else 0
        return self.tokens * (data + positions + angles)

    def shrunk(self, *, rows_by: int, batch_by: int) -> Self:
        tokens = max(1, self.tokens // batch_by)
        if self.transposed:
            tokens += -tokens % TRANSPOSED_SEQUENCES
        return replace(self, tokens=tokens, table_rows=max(tokens, self.table_rows // rows_by))

    def bytes_needed(self) -> int:
        """The batches, two rounds of any outputs, and the float64 check of a few heads."""
        copies = BATCHES * (1 if self.inplace else 3) + 6
        table = self.table_rows * self.rotary_dim * torch.float32.itemsize
        return copies * self.head_bytes(self.q_heads + 2 * self.kv_heads) + table


BASELINE = "R4"
_like_baseline = partial(Rope, tokens=16_384)

WORKLOADS = {
    "R1": Rope("1 token", 1),
    "R2": Rope("64 tokens", 64),
    "R3": Rope("2,048 tokens", 2048),
    BASELINE: _like_baseline("16,384 tokens"),
    "R5": _like_baseline("GPT-J pairs", interleaved=True),
    "R6": _like_baseline("transposed views", transposed=True),
    "R7": _like_baseline("angles computed in the kernel", has_table=False),
    "R8": _like_baseline("out of place", inplace=False),
    "R9": _like_baseline("ragged, through the FlashInfer adapter", has_table=False, ragged=True),
    "R10": _like_baseline("M-RoPE", sections=(16, 24, 24)),
    "R11": _like_baseline("half of each head", rotary_dim=64),
    "R12": _like_baseline("24 of a head of 96", head_dim=96, rotary_dim=24),
    "R13": Rope("1 token, out of place", 1, inplace=False),
}


class Tokens(NamedTuple):
    """One batch. q, k and v are views of `packed`."""

    packed: Tensor
    q: Tensor
    k: Tensor
    v: Tensor
    positions: Tensor
    ragged: rotary.Ragged | None  # The same positions.


def unpack(work: Rope, packed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = torch.split(packed, [work.q_heads, work.kv_heads, work.kv_heads], dim=-2)
    return q, k, v


def make_frequencies(work: Rope, device: torch.device) -> rotary.Frequencies:
    return rotary.frequencies(work.rotary_dim, THETA, device=device)


def draw_tokens(work: Rope, device: torch.device) -> list[Tokens]:
    """A prompt's positions are consecutive, and go on from where the last batch's ended."""
    with device:
        return [_draw_batch(work, number * work.tokens) for number in range(BATCHES)]


def _draw_batch(work: Rope, first: int) -> Tokens:
    heads, ragged = work.q_heads + 2 * work.kv_heads, None
    packed = torch.empty(work.tokens, heads, work.head_dim, dtype=work.dtype).uniform_(-1, 1)
    positions = torch.arange(first, first + work.tokens) % work.table_rows
    if work.tokens <= MOST_DECODED:
        positions = torch.randint(work.table_rows, (work.tokens,))
    if work.transposed:
        packed = packed.view(TRANSPOSED_SEQUENCES, heads, -1, work.head_dim).transpose(1, 2)
        positions = positions.view(TRANSPOSED_SEQUENCES, -1)
    if work.sections:
        gaps = AXIS_GAP * torch.arange(len(work.sections))
        positions = (positions + gaps[:, None]) % work.table_rows
    if work.ragged:
        ragged, positions = _draw_sequences(work)
    return Tokens(packed, *unpack(work, packed), positions, ragged)


def _draw_sequences(work: Rope) -> tuple[rotary.Ragged, Tensor]:
    """Of random lengths and first positions, in int32 as FlashInfer's users have them."""
    cuts = torch.randint(work.tokens + 1, (RAGGED_SEQUENCES - 1,)).sort().values
    starts = torch.cat([cuts.new_zeros(1), cuts, cuts.new_full((1,), work.tokens)])
    offsets = torch.randint(work.table_rows - work.tokens + 1, (RAGGED_SEQUENCES,))
    positions = torch.arange(work.tokens) + (offsets - starts[:-1]).repeat_interleave(starts.diff())
    return rotary.Ragged(starts.int(), offsets.int()), positions
