"""The yardstick: what rowpool.nn.EmbeddingTables does, in plain PyTorch.

To be fast it makes one EmbeddingBag call for all the tables, touches only the rows in use, and
keeps every shape fixed, so that it too can be captured in a CUDA graph.
"""

from itertools import accumulate

import torch

SPARE_BAG_LENGTH = 32


class TorchTables(torch.nn.Module):
    """Mean pooling over tables of one width. Backward applies row-wise Adagrad."""

    def __init__(
        self, weights: list[torch.Tensor], feature_tables: list[int], lr: float, eps: float = 1e-8
    ) -> None:
        super().__init__()
        stacked = torch.cat(weights)
        self.bag = torch.nn.EmbeddingBag.from_pretrained(
            stacked, freeze=False, mode="mean", sparse=True
        )
        self.bag.weight.register_post_accumulate_grad_hook(self._update)
        first_rows = [0, *accumulate(len(weight) for weight in weights)]
        shifts = [first_rows[table] for table in feature_tables]
        self.shifts = torch.tensor([*shifts, 0], device=stacked.device)  # The last: spare ids.
        self.state = stacked.new_zeros(len(stacked))
        self.row_sums = torch.zeros_like(stacked)
        self.features, self.lr, self.eps = len(feature_tables), lr, eps

    def forward(self, ids: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        bags = len(offsets) - 1
        size = bags // self.features
        position = torch.arange(len(ids), dtype=offsets.dtype, device=ids.device)
        feature = torch.bucketize(position, offsets[size::size].contiguous(), right=True)
        # EmbeddingBag pools every id, so those past the last offset go to short, unused bags.
        spare_bags = position[::SPARE_BAG_LENGTH].maximum(offsets[-1:])
        pooled: torch.Tensor = self.bag(
            ids + self.shifts[feature], torch.cat([offsets, spare_bags])
        )
        return pooled[:bags].view(self.features, size, -1).transpose(0, 1).flatten(1)

    @torch.no_grad()
    def _update(self, weight: torch.Tensor) -> None:
        assert weight.grad is not None
        rows, pieces = weight.grad._indices()[0], weight.grad._values()
        weight.grad = None
        # coalesce() would wait for the GPU. Here each repeat of a row computes the same new row.
        summed = self.row_sums.index_add_(0, rows, pieces).index_select(0, rows)
        self.row_sums.index_fill_(0, rows, 0)
        state = self.state.index_select(0, rows) + summed.square().mean(1)
        factor = self.lr / (state.sqrt() + self.eps)
        self.state.index_copy_(0, rows, state)
        weight.index_copy_(0, rows, weight.index_select(0, rows) - factor[:, None] * summed)
