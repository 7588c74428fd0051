"""PyTorch's own operators for the I workloads, which it has on the CPU alone."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from rowpool.bench.workloads import Bags, Batch, QuantizedWorkload, join, stack


class TorchQuantized:
    """One call for all the tables, which are alike. Integer rows give a float32 output."""

    def __init__(self, work: QuantizedWorkload, tables: Sequence[Tensor]) -> None:
        """`tables` are the padded rows that the other contenders have."""
        self._work = work
        self._rows = torch.cat([_as_torch_packs(work, rows) for rows in tables])

    def call(self, batch: Batch) -> Callable[[], Tensor]:
        work = self._work
        if not work.pooled:
            batch = [Bags(bags.ids, torch.ones_like(bags.ids)) for bags in batch]
        ids, offsets = join(stack(work, batch, list(range(len(batch)))))
        if work.row_format == "fp16":
            pool = partial(torch.nn.functional.embedding_bag, ids, self._rows, offsets, mode="sum")
        else:
            name = "byte" if work.row_format == "int8" else "4bit"
            operator = getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")
            pool = partial(operator, self._rows, ids, offsets)
        return partial(pool, include_last_offset=True)

    def joined(self, output: Tensor) -> Tensor:
        """In the others' order. This is not timed."""
        work = self._work
        return torch.cat(output.chunk(len(work.tables)), dim=1) if work.pooled else output


def _as_torch_packs(work: QuantizedWorkload, rows: Tensor) -> Tensor:
    """The scale and the bias follow the codes, and there is no padding."""
    dim, halves = work.dims[0], rows.view(torch.float16)
    if work.row_format == "fp16":
        return halves[:, :dim]
    if work.row_format == "int4":
        return torch.cat([rows[:, 4 : 4 + dim // 2], rows[:, :4]], dim=1)
    return torch.cat([rows[:, 4 : 4 + dim], halves[:, :2].float().view(torch.uint8)], dim=1)
