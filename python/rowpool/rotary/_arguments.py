"""The arguments of rope and fused_rope that have several parts."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from rowpool._numbers import integer


class Ragged(NamedTuple):
    """The positions of sequences that lie end to end.

    Sequence s holds the tokens from `starts[s]` up to `starts[s + 1]`, and the first of them is at
    position `offsets[s]`, or without offsets at 0. Tokens in no sequence are not rotated.
    """

    starts: Tensor
    offsets: Tensor | None = None


class HeadNorm(NamedTuple):
    """`x / sqrt(mean(x * x) + eps) * weight` along each head. A weight of None means no norm."""

    q_weight: Tensor | None
    k_weight: Tensor | None
    eps: float = 1e-6


class PagedCache(NamedTuple):
    """Views of [pages, page_size, heads, dim]; None leaves that tensor uncached.

    An FP8 cache holds values divided by its scale, which is float32: one, or one for each head.
    """

    k: Tensor | None
    v: Tensor | None
    k_scale: Tensor | None = None
    v_scale: Tensor | None = None


def section_axes(sections: Sequence[int], *, interleaved: bool = False) -> tuple[int, ...]:
    """The `axes` of M-RoPE, from the number of pairs that follow each axis (`mrope_section`).

    The axes' pairs lie one run after another. With `interleaved` the axes take turns instead, and
    axis 0 gets the turns of an axis that has had its share.
    """
    counts = [integer(count, "a section") for count in sections]
    if not counts or min(counts) < 0:
        raise ValueError(f"sections is {counts}; it must have some entries, and none below 0")
    if not interleaved:
        return tuple(axis for axis, count in enumerate(counts) for _ in range(count))
    turns = (divmod(pair, len(counts)) for pair in range(sum(counts)))
    return tuple(axis if earlier < counts[axis] else 0 for earlier, axis in turns)
