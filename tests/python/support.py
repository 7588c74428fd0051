"""Random batches, and a float64 reference in plain PyTorch."""

import os
from typing import NamedTuple

import pytest
import torch

from rowpool.nn import EmbeddingTables
from rowpool.optim import RowwiseAdagrad

SHAPES = [(50, 16), (7, 5), (300, 36)]
FLOAT_DTYPES = [torch.float32, torch.float16, torch.bfloat16]


class Batch(NamedTuple):
    ids: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None = None

    def to(self, device):
        return Batch(*(None if part is None else part.to(device) for part in self))


def make_tables(device, shapes=SHAPES, **options):
    options.setdefault("optimizer", RowwiseAdagrad(lr=0.1))
    return EmbeddingTables(shapes, device=device, **options)


def make_batch(
    device, shapes=SHAPES, batch_size=6, *, longest=4, weighted=False, pruned=False, capacity=None
):
    """`shapes` has one entry for each feature. Ids past the last offset are out of range."""
    lengths = torch.randint(longest + 1, (len(shapes), batch_size))
    counts = lengths.sum(1).tolist()
    lowest = -1 if pruned else 0
    ids = torch.cat(
        [torch.randint(lowest, rows, (n,)) for (rows, _), n in zip(shapes, counts, strict=True)]
    )
    if capacity is not None:
        ids = torch.cat([ids, torch.full((capacity - len(ids),), 10**9)])
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.flatten().cumsum(0)])
    return Batch(ids, offsets, torch.randn(len(ids)) if weighted else None).to(device)


def train(tables, batch, gradient=None):
    """One step, by default with a gradient that depends on the rows. Returns the output."""
    output = tables(*batch)
    output.backward(output.detach().cos() if gradient is None else gradient)
    return output.detach()


def snapshot(module):
    return {key: value.to("cpu", copy=True) for key, value in module.state_dict().items()}


def steps_taken(tables):
    return tables.state_dict()["step"].item()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def need_caching_allocator(device):
    if device == "cuda" and os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING"):
        pytest.skip("needs PyTorch's caching allocator")


def capture(function):
    need_caching_allocator("cuda")
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function()


def peak_bytes(device, function):
    """On a GPU, the most extra memory that `function` holds; on the CPU, its largest block."""
    need_caching_allocator(device)
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(
        activities=activities, profile_memory=True, acc_events=True
    ) as profile:
        function()
    return max(event.nbytes() for event in profile.profiler.kineto_results.events())


class Reference:
    """Starts from a module's rows, and follows the documented formulas on the CPU."""

    def __init__(self, tables, feature_tables, pooling, optimizer):
        self.feature_tables = feature_tables
        self.pooling = pooling
        self.optimizer = optimizer
        count = sum(key.endswith(".weight") for key in tables.state_dict())
        self.rows = [tables.weight(t).to("cpu", torch.float64) for t in range(count)]
        self.sums = [
            tables.optimizer_state(t).get("sum", torch.zeros(0)).to("cpu", torch.float64)
            for t in range(count)
        ]

    def forward(self, batch, rows=None):
        rows = rows or self.rows
        ids, offsets, weights = batch.to("cpu")
        batch_size = (len(offsets) - 1) // len(self.feature_tables)
        pieces = []
        for feature, table in enumerate(self.feature_tables):
            bounds = offsets[feature * batch_size : (feature + 1) * batch_size + 1].long()
            span = slice(bounds[0], bounds[-1])
            found = rows[table][ids[span].long()] * (ids[span] >= 0)[:, None]
            if weights is not None:
                found = found * weights[span, None]
            if self.pooling != "none":
                bags = torch.arange(batch_size).repeat_interleave(bounds.diff())
                found = found.new_zeros(batch_size, found.shape[1]).index_add(0, bags, found)
            if self.pooling == "mean":
                found = found / bounds.diff().clamp(min=1)[:, None]
            pieces.append(found)
        if self.pooling != "none":
            return torch.cat(pieces, dim=1)
        unused = pieces[0].new_zeros(len(ids) - int(offsets[-1]), pieces[0].shape[1])
        return torch.cat([*pieces, unused])

    def update(self, batch, gradient):
        leaves = [rows.clone().requires_grad_() for rows in self.rows]
        gradients = torch.autograd.grad(
            self.forward(batch, leaves),
            leaves,
            gradient.to("cpu", torch.float64),
            materialize_grads=True,
        )
        for rows, sums, summed in zip(self.rows, self.sums, gradients, strict=True):
            scale = 1
            if isinstance(self.optimizer, RowwiseAdagrad):
                sums.add_(summed.square().mean(1))
                scale = 1 / (sums.sqrt() + self.optimizer.eps)[:, None]
            rows.sub_(self.optimizer.lr * scale * summed)


def assert_near(actual, expected, roundings=1):
    """Within float32's error in the sums, and so many half units of the last place."""
    rtol = 1e-5 + roundings * torch.finfo(actual.dtype).eps / 2
    torch.testing.assert_close(actual.to("cpu", torch.float64), expected, rtol=rtol, atol=1e-4)
