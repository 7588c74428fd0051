"""torch.nn's two embedding modules, on Rowpool's kernels."""

import inspect
from typing import Any, Literal, Self

import torch
from torch import Tensor

from rowpool._embedding import look_up
from rowpool._embedding_bag import pool
from rowpool._faults import FaultRecord, WithFaults
from rowpool._huge_pages import in_huge_pages
from rowpool._quantized import QuantizedRows


class _Additions(WithFaults):
    """What both modules add to PyTorch's."""

    def __init__(
        self, *args: Any, on_fault: Literal["raise", "count"] = "raise", **kwargs: Any
    ) -> None:
        faults = FaultRecord.for_option(on_fault)
        super().__init__(*args, **kwargs)
        self._faults = faults

    @classmethod
    def from_pretrained(
        cls, *args: Any, on_fault: Literal["raise", "count"] | None = None, **kwargs: Any
    ) -> Self:
        """Takes the arguments of PyTorch's method, and `on_fault`."""
        if isinstance(args[0] if args else kwargs.get("embeddings"), QuantizedRows):
            raise TypeError("embeddings is QuantizedRows; use rowpool.embedding or embedding_bag")
        module: Self = super().from_pretrained(*args, **kwargs)  # type: ignore[misc]
        if on_fault is not None:
            module._faults = FaultRecord.for_option(on_fault)
        return module

    def reset_parameters(self: Any) -> None:
        in_huge_pages(self.weight)
        super().reset_parameters()  # type: ignore[misc]


class Embedding(_Additions, torch.nn.Embedding):
    """`torch.nn.Embedding`. With `on_fault="count"`, a GPU's bad ids are only counted."""

    def forward(self, input: Tensor) -> Tensor:
        return look_up(
            self._faults,
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )


class EmbeddingBag(_Additions, torch.nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag`. With `on_fault="count"`, a GPU's bad ids are only counted."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return pool(
            self._faults,
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )


def _show_arguments(module: Any, original: type[torch.nn.Module]) -> None:
    """help() and torch.nn.utils.skip_init read a constructor's arguments by name."""

    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        super(module, self).__init__(*args, **kwargs)

    named = inspect.signature(original.__init__).parameters.values()
    on_fault = inspect.signature(_Additions).parameters["on_fault"]
    # On the class, the signature would also hide that of a subclass's own constructor.
    module.__init__ = construct
    module.__init__.__signature__ = inspect.Signature([*named, on_fault])


_show_arguments(Embedding, torch.nn.Embedding)
_show_arguments(EmbeddingBag, torch.nn.EmbeddingBag)
