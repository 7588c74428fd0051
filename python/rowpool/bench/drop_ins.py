"""Times Rowpool's drop-in functions and PyTorch's own, like for like."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import ModuleType

import torch

import rowpool
from rowpool.bench.family import Options, time_checked
from rowpool.bench.report import ROWPOOL, TORCH, Result
from rowpool.bench.timing import Round, waits_for_device

Forward = Callable[[], torch.Tensor]
Step = Callable[[], list[torch.Tensor]]
Check = Callable[[list[torch.Tensor]], None]

EAGER_STEP = "eager step"


def libraries(options: Options, peer: ModuleType) -> dict[str, ModuleType]:
    """The modules to take a function from, by contender."""
    return {ROWPOOL: rowpool, TORCH: peer} if options.peers else {ROWPOOL: rowpool}


def step_call(
    forward: Callable[..., torch.Tensor], inputs: Sequence[torch.Tensor], gradient: torch.Tensor
) -> Step:
    """A call that returns `forward(*inputs)`, and then the gradient of each input."""

    def step() -> list[torch.Tensor]:
        # An old leaf would tie backward to the stream of its first use, which breaks a capture.
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = forward(*leaves)
        return [output.detach(), *torch.autograd.grad(output, leaves, gradient)]

    return step


def checked_forward(
    calls: Sequence[Forward], check: Check, device: torch.device, *, slow: bool = False
) -> Round[torch.Tensor]:
    """Each call has its own output, and `check` gets them all."""
    forwards = Round(calls, device, keep_outputs=True, slow=slow)
    forwards.run()
    for output in forwards.outputs:  # Or what an earlier run left there could pass the check.
        output.zero_()
    forwards.run()
    check(forwards.outputs)
    return forwards


def measure_forwards(
    name: str, calls: Mapping[str, Sequence[Forward]], check: Check, device: torch.device
) -> Iterator[Result]:
    for who, forwards in calls.items():
        yield time_checked(name, "forward", who, partial(checked_forward, forwards, check, device))
        torch.cuda.empty_cache()


def measure_steps(
    name: str, calls: Mapping[str, Sequence[Step]], check: Check, device: torch.device
) -> Iterator[Result]:
    """`check` gets what the last step returned. If one cannot be captured, all also run eagerly."""

    def checked(who: str, capturable: bool) -> Round[list[torch.Tensor]]:
        torch.cuda.empty_cache()
        steps = Round(calls[who], device, capturable, slow=True)
        steps.run()
        check(steps.outputs[-1])
        return steps

    waiting = [who for who in calls if device.type == "cuda" and waits_for_device(calls[who][0])]
    for who in calls:
        if who in waiting:
            note = f"its step waits for the device, so no graph can hold it; see '{EAGER_STEP}'"
            yield Result(name, "step", who, "skipped", note=note)
        else:
            yield time_checked(name, "step", who, partial(checked, who, True))
    if waiting:
        for who in calls:
            yield time_checked(name, EAGER_STEP, who, partial(checked, who, False))
