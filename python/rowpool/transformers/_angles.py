"""The module that hands every layer its positions and frequencies."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from rowpool.rotary import DynamicNtk, Frequencies, LongRope, frequencies
from rowpool.rotary._config import Rule


class Angles(torch.nn.Module):
    """What a stock rotary module becomes. It never reads a position back to the host."""

    turns: Tensor
    long_turns: Tensor
    excess: Tensor  # How far the longest length is past the original one.

    def follow(self, rule: Rule, device: torch.device) -> None:
        self.rule = rule
        with torch.inference_mode(False):  # The model may be trained later.
            turns, self.amplitude = frequencies(*rule, device=device)
            buffers = {"turns": turns}
            if isinstance(rule.scaling, LongRope):
                length = rule.scaling.original_length + 1
                buffers["long_turns"] = frequencies(*rule, length=length, device=device).turns
            elif isinstance(rule.scaling, DynamicNtk):
                buffers["excess"] = turns.new_zeros(())
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self.turns
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.turns is not before:  # to_empty() and type() do not keep the values.
            self.follow(self.rule, self.turns.device)
        return self

    def _stretched(self, scaling: DynamicNtk, length: Tensor) -> Tensor:
        """As in transformers, the longest length holds until one is below the original."""
        excess = length - scaling.original_length
        self.excess.copy_(self.excess.maximum(excess) * (excess >= 0))
        stretch = 1 + self.excess.double() * (scaling.factor / scaling.original_length)
        # Dynamic NTK leaves the first pair alone, and slows the last by the whole stretch.
        shares = torch.linspace(0, 1, len(self.turns), dtype=torch.float64, device=length.device)
        return (self.turns / stretch**shares).long()

    def forward(self, x: Tensor, position_ids: Tensor) -> tuple[Tensor, Frequencies]:  # noqa: ARG002
        turns, scaling = self.turns, self.rule.scaling
        if isinstance(scaling, LongRope):
            is_long = position_ids.max() >= scaling.original_length
            turns = torch.where(is_long, self.long_turns, turns)
        elif isinstance(scaling, DynamicNtk):
            turns = self._stretched(scaling, position_ids.max() + 1)
        return position_ids, Frequencies(turns, self.amplitude)
