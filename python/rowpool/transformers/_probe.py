"""Checks that a model rotates as its config says, before it is changed."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rowpool.rotary import DynamicNtk, LongRope
from rowpool.rotary._config import Rule
from rowpool.transformers._angles import Angles
from rowpool.transformers._attention import rotate


def _tolerances(rotary: torch.nn.Module) -> dict[str, Any]:
    """A model that was ever cast to half precision has rounded its frequencies."""
    is_rounded = any(
        torch.equal(held.to(dtype).to(held.dtype), held)
        for held in rotary.buffers()
        for dtype in (torch.float16, torch.bfloat16)
    )
    return {"rtol": 2**-7 if is_rounded else 1e-4, "atol": 2**-23}


def _twin_on_cpu(rotary: Any) -> Any:
    """A forward may change the frequencies, so the model's own module is not run."""
    if rotary.inv_freq.is_meta:
        return type(rotary)(rotary.config)
    twin = copy.copy(rotary)
    twin._buffers = {name: held.to("cpu", copy=True) for name, held in rotary.named_buffers()}
    return twin


def _lengths(rule: Rule) -> tuple[int, ...]:
    if isinstance(rule.scaling, (DynamicNtk, LongRope)):
        original = rule.scaling.original_length
        return 1, original, original + 1, 2 * original
    return (2,)


def check_rotation(rotary: Any, stock_rotation: Callable[..., Any], rule: Rule) -> None:
    with torch.device("cpu"), torch.no_grad():
        twin, angles = _twin_on_cpu(rotary), Angles()
        tolerances = _tolerances(twin)
        angles.follow(rule, torch.device("cpu"))
        # Pairs of (x, 0) in q and (0, x) in k show each frequency at position 1, and never cancel.
        q = torch.zeros(1, 3, 2, rule.rotary_dim, dtype=torch.float32)
        pairs = rule.rotary_dim // 2
        q[..., :pairs] = torch.linspace(0.5, 1, pairs)
        k = q.roll(pairs, -1)
        for length in _lengths(rule):
            positions = torch.tensor([[1, length - 1]])
            ours = rotate(q, k, *angles(q, positions))
            try:
                theirs = stock_rotation(q, k, *type(twin).forward(twin, q, positions))
                torch.testing.assert_close(_first_token(ours), _first_token(theirs), **tolerances)
            except (AssertionError, RuntimeError, TypeError, ValueError) as error:
                raise NotImplementedError(
                    f"its RoPE does not rotate as its config says, which is {rule}"
                ) from error


def _first_token(rotated: tuple[Tensor, Tensor]) -> list[Tensor]:
    return [tensor[:, :, 0] for tensor in rotated]
