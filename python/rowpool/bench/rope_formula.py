"""RoPE in plain PyTorch: the eager peer, and in float64 the reference."""

import torch
from torch import Tensor

from rowpool.bench.reference import compare

THETA = 500_000.0


def rotated(span: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """`span` is [..., heads, rotary_dim], and the others are [..., rotary_dim / 2]."""
    cos, sin = cos.unsqueeze(-2), sin.unsqueeze(-2)
    u, v = (span[..., 0::2], span[..., 1::2]) if interleaved else span.chunk(2, -1)
    turned = (u * cos - v * sin, v * cos + u * sin)
    return torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)


def exactly_rotated(
    heads: Tensor, positions: Tensor, rotary_dim: int, interleaved: bool = False
) -> Tensor:
    """`positions` is [..., 1], or has one for each pair. It uses no table of Rowpool's."""
    exponents = torch.arange(0, rotary_dim, 2, dtype=torch.float64, device=heads.device)
    angles = positions * THETA ** (-exponents / rotary_dim)
    result = heads.to(torch.float64, copy=True)
    span = result[..., :rotary_dim]
    span.copy_(rotated(span, angles.cos(), angles.sin(), interleaved))
    return result


def compare_heads(
    what: str, actual: Tensor, expected: Tensor, rounds_once: bool, relative: float = 0.0
) -> None:
    """What is rounded to bfloat16 between steps errs by a part of the head's greatest value."""
    room = 2 * torch.finfo(torch.bfloat16).eps * expected.abs().amax(-1, keepdim=True)
    compare(what, actual, expected, relative, 0.0 if rounds_once else room)
