"""Random batches, and a float64 reference in plain PyTorch."""

import os
from typing import NamedTuple

import pytest
import torch

from rowpool import optim
from rowpool.nn import EmbeddingTables
from rules import apply_rule

SHAPES = [(50, 16), (7, 5), (300, 36)]
# A large epsilon keeps the rules well conditioned where a row's gradients nearly cancel.
OPTIMIZERS = [
    optim.SGD(0.1),
    optim.Adagrad(0.1, eps=0.01),
    optim.RowwiseAdagrad(0.1, eps=0.01, weight_decay=0.1),
    optim.RowwiseAdagrad(0.1, eps=0.01, weight_decay=0.1, decoupled_decay=True, max_norm=3),
    optim.Adam(0.05, betas=(0.8, 0.99), eps=0.01, weight_decay=0.1),
    optim.PartialRowwiseAdam(0.05, eps=0.01, weight_decay=0.1),
    optim.LAMB(0.05, eps=0.01, weight_decay=0.1),
    optim.PartialRowwiseLAMB(0.05, betas=(0.7, 0.9), eps=0.01),
    optim.LARS(0.5, momentum=0.8, trust=0.02, weight_decay=0.1),
]
every_rule = pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda rule: type(rule).__name__)
FLOAT_DTYPES = [torch.float32, torch.float16, torch.bfloat16]


class Batch(NamedTuple):
    ids: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None = None

    def to(self, device):
        return Batch(*(None if part is None else part.to(device) for part in self))


def make_tables(device, shapes=SHAPES, **options):
    options.setdefault("optimizer", optim.RowwiseAdagrad(lr=0.1))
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


def make_block_batch(device, sizes, capacity=None):
    """Weighted, for SHAPES, with `sizes` as [features][parts]."""
    lengths = [torch.randint(5, (sum(parts),)) for parts in sizes]
    ids = [torch.randint(rows, (x.sum(),)) for (rows, _), x in zip(SHAPES, lengths, strict=True)]
    ids = torch.cat(ids)
    if capacity is not None:
        ids = torch.cat([ids, torch.full((capacity - len(ids),), 10**9)])
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), *lengths]).cumsum(0)
    return Batch(ids, offsets, torch.randn(len(ids))).to(device)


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
        self.states = [
            {
                name: part.to("cpu", torch.float64)
                for name, part in tables.optimizer_state(t).items()
            }
            for t in range(count)
        ]
        self.step = 0 if optimizer is None else int(tables.step)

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
        widest = max(table.shape[1] for table in rows)
        pieces = [torch.nn.functional.pad(piece, (0, widest - piece.shape[1])) for piece in pieces]
        return torch.cat([*pieces, pieces[0].new_zeros(len(ids) - int(offsets[-1]), widest)])

    def gradients(self, batch, gradient):
        leaves = [rows.clone().requires_grad_() for rows in self.rows]
        gradient = gradient.to("cpu", torch.float64)
        output = self.forward(batch, leaves)
        return torch.autograd.grad(output, leaves, gradient, materialize_grads=True)

    def update(self, batch, gradient, *more):
        """One update, from a batch and its gradient, and from any `more` such pairs."""
        calls = [(batch, gradient), *more]
        summed = [sum(parts) for parts in zip(*(self.gradients(*c) for c in calls), strict=True)]
        plain = [(batch._replace(weights=None), torch.ones(g.shape)) for batch, g in calls]
        uses = [sum(parts) for parts in zip(*(self.gradients(*c) for c in plain), strict=True)]
        self.step += 1
        for rows, state, found, used in zip(self.rows, self.states, summed, uses, strict=True):
            touched = used[:, 0] > 0
            own = {name: part[touched] for name, part in state.items()}
            rows[touched] = apply_rule(
                self.optimizer, self.step, rows[touched], found[touched], own
            )
            for name, part in own.items():
                state[name][touched] = part

    def check(self, tables, roundings=1):
        for table, (rows, state) in enumerate(zip(self.rows, self.states, strict=True)):
            assert_near(tables.weight(table), rows, roundings)
            for name, part in state.items():
                assert_near(tables.optimizer_state(table)[name], part, 100)
        assert tables.step == self.step


def assert_near(actual, expected, roundings=1):
    """Within float32's error in the sums, and so many half units of the last place."""
    rtol = 1e-5 + roundings * torch.finfo(actual.dtype).eps / 2
    torch.testing.assert_close(actual.to("cpu", torch.float64), expected, rtol=rtol, atol=1e-4)
