"""Runs a lookup operator by the cheapest route that autograd and the tracers allow."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

import rowpool._ops  # noqa: F401 - It loads the operators.
from rowpool._faults import PAST_FAULT, FaultRecord, raise_as_torch_does
from rowpool._internals import are_transforms_active, is_in_dispatch_mode
from rowpool._written_views import protect_written_views

# c10::ScalarType's numbers, which saved TorchScript fixes. An operator takes one a microsecond
# sooner than it takes the dtype.
SCALAR_TYPES = {torch.uint8: 0, torch.float16: 5, torch.float32: 6, torch.bfloat16: 15}

_library = torch.library.Library("rowpool", "FRAGMENT")


def without_autograd(operator: Any, fake: Callable[..., Any]) -> Any:
    """Finishes an operator that is only called where autograd has nothing to record."""
    torch.library.register_fake(operator, fake)
    protect_written_views(operator)
    _library.impl(operator, torch.library.fallthrough_kernel, "Autograd")
    return operator


class Lookup:
    """An operator whose first two arguments are a fault record and whether to poll it.

    `fake` gets the other arguments, `save` gets `ctx`, the result and those arguments, and
    `backward` returns the gradients of as many of them as it likes, from the first on.
    """

    def __init__(
        self,
        name: str,
        fake: Callable[..., Any],
        save: Callable[..., None] | None = None,
        backward: Callable[..., tuple[Any, ...]] | None = None,
    ) -> None:
        def trace(_record: int, _poll: bool, *arguments: Any) -> Any:
            return fake(*arguments)

        overloads = getattr(torch.ops.rowpool, name)
        self.traced = overloads.default
        torch.library.register_fake(self.traced, trace)
        protect_written_views(self.traced)
        self.eager = without_autograd(overloads.eager, trace)._op  # Spares a Python frame.
        self.recorded = self.traced
        if save is not None and backward is not None:
            self._add_formula(name, save, backward)

    def _add_formula(
        self, name: str, save: Callable[..., None], backward: Callable[..., tuple[Any, ...]]
    ) -> None:
        eager = self.eager

        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            save(ctx, output, *inputs[2:])

        def forward(ctx: Any, *arguments: Any) -> Any:
            output = eager(*arguments)
            save(ctx, output, *arguments[2:])
            return output

        def backward_of_all(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
            try:
                found = (None, None, *backward(ctx, *gradients))
            except MemoryError as error:
                raise_as_torch_does(error)
            return found + (None,) * (len(ctx.needs_input_grad) - len(found))

        torch.library.register_autograd(self.traced, backward_of_all, setup_context=setup_context)
        # A plain Function costs a third of the registered formula, but cannot take lists.
        if not any(str(given.type) == "List[Tensor]" for given in self.traced._schema.arguments):
            methods = {"forward": staticmethod(forward), "backward": staticmethod(backward_of_all)}
            function: Any = type(f"rowpool_{name}_", (torch.autograd.Function,), methods)
            self.recorded = function.apply

    def _transformed(self, *arguments: Any) -> Any:
        if forward_ad._current_level < 0:
            try:
                return self.traced(*arguments)
            except RuntimeError as error:
                if "setup_context" not in str(error):  # How PyTorch refuses a registered formula.
                    raise
        raise NotImplementedError(
            f"{self.traced.name()} does not support the functorch transforms that differentiate, "
            "such as torch.func.grad, vjp and jvp; use backward() or torch.autograd.grad"
        )

    def run(self, faults: FaultRecord, requires_grad: bool, *arguments: Any) -> Any:
        if is_compiling():
            return self.traced(faults.traced_number(), False, *arguments)
        if are_transforms_active():  # Their wrappers hide requires_grad.
            operator = self._transformed
        elif forward_ad._current_level >= 0:  # The Function refuses tangents; others lose them.
            operator = self.recorded
        elif is_in_dispatch_mode():  # What it records may be trained later.
            operator = self.traced
        else:
            operator = self.recorded if requires_grad and torch.is_grad_enabled() else self.eager
        try:
            try:
                return operator(faults.number, faults.polls, *arguments)
            except RuntimeError as error:
                if PAST_FAULT not in str(error):
                    raise
            faults.report_unless_deferred()
            return operator(faults.number, False, *arguments)
        except (IndexError, MemoryError) as error:
            raise_as_torch_does(error)


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compute: Any, transpose: Any, *_inputs: Tensor | None) -> Any:
        ctx.transpose = transpose
        return compute()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if isinstance(ctx.transpose, str):
            raise NotImplementedError(f"Rowpool has no double backward for {ctx.transpose}")
        return None, None, ctx.transpose(gradient), *[None] * (len(ctx.needs_input_grad) - 3)


def differentiable(
    compute: Callable[[], Tensor],
    transpose: Callable[[Tensor], Tensor] | str,
    *inputs: Tensor | None,
) -> Tensor:
    """Computes a gradient from `inputs`, so that double backward either works or raises.

    `transpose` is the backward of `compute` for the first input, or names the case that has none.
    """
    if not torch.is_grad_enabled():
        return compute()
    result: Tensor = _Gradient.apply(compute, transpose, *inputs)  # type: ignore[no-untyped-call]
    return result


def mark_changed(tensors: Tensor | Sequence[Tensor]) -> None:
    """Compiled code does this itself, for what an operator's schema says that it writes."""
    if not is_compiling():
        torch.autograd.graph.increment_version(tensors)
