"""Makes frequencies while the compiler traces, and gives them to its graph as an input."""

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from rowpool import rotary
from rowpool.compat._frequencies import Rule, kept_frequencies


class _Inputs:
    """Has each tensor as an attribute. The compiler would not see a dict grow as it traces."""


_inputs = _Inputs()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _add_input(device: torch.device, *rule: float) -> str:
    """Returns a name, since a graph can hold only one tensor that this function returned."""
    turns = kept_frequencies(device, rule).turns
    name = f"turns_{id(turns)}"
    setattr(_inputs, name, turns)
    return name


def traced_frequencies(device: torch.device, rule: Rule) -> rotary.Frequencies:
    name = _add_input(device, *[guard_scalar(number) for number in rule])
    return rotary.Frequencies(getattr(_inputs, name), 1.0)
