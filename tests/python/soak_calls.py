"""A seeded round of small calls of every operator, the same on any device."""

import contextlib
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

import rowpool
from quantized_support import make_quantized, make_remapping
from rowpool import optim, rotary
from rowpool.compat import fbgemm
from support import SHAPES, make_batch, make_block_batch, make_tables

ROWS, DIM, HEAD = 100, 24, 16
BAD = 10**6
ZERO_ROW = ROWS - 1  # The functions' tables end in zeros, which is how a GPU reads a bad id.
CACHED = {"host_tables": [0, 2], "cache_fraction": 0.2}


class Step(NamedTuple):
    """`run` returns new tensors. So does `spoiled` on a GPU, with equal values, from bad input."""

    name: str
    calls: int  # Of Rowpool's operators.
    run: Callable
    spoiled: Callable | None = None


class Shared:
    """What all the threads read at once."""

    def __init__(self, device):
        torch.manual_seed(0)
        weight, angles = torch.randn(ROWS, DIM), rotary.frequencies(HEAD).table(ROWS)
        weight[ZERO_ROW] = angles[ZERO_ROW] = 0
        self.weight, self.angles = weight.to(device), angles.to(device)
        self.rows = rowpool.quantize(self.weight, "int4", row_alignment=16)
        self.frequencies = rotary.frequencies(HEAD, device=device)
        self.words = rowpool.nn.Embedding.from_pretrained(self.weight.half(), on_fault="count")
        remappings = [None, make_remapping(7, 7), None]
        served = {
            "tables": make_tables("cpu", on_fault="count").requires_grad_(False),
            "unpooled": make_tables("cpu", pooling="none", on_fault="count").requires_grad_(False),
            "quantized": make_quantized("cpu", remappings=remappings, on_fault="count"),
            "cached": make_quantized("cpu", on_fault="count", **CACHED),
        }
        self.served = {name: module.to(device) for name, module in served.items()}
        self.modules = [self.words, *self.served.values()]


class Round:
    """One thread's steps. The last puts back the tables that it trains."""

    def __init__(self, shared, seed):
        torch.manual_seed(seed)
        self.shared, self.random, self.device = shared, random.Random(seed), shared.weight.device
        self.side = torch.cuda.Stream() if shared.weight.is_cuda else None
        options = {
            "rowwise": {"dtype": torch.float16},
            "adam": {"optimizer": optim.Adam(0.05, eps=0.01)},
            "host": {"optimizer": optim.Adagrad(0.1, eps=0.01), **CACHED},
            "dense": {"optimizer": None},
        }
        self.trained = {
            name: make_tables("cpu", on_fault="count", **given).to(self.device)
            for name, given in options.items()
        }
        # Most are quick, so that a million take minutes.
        makers = 12 * [
            self.index_select,
            self.embedding,
            self.embedding_module,
            self.embedding_bag,
            self.quantized_embedding,
            self.quantized_embedding_bag,
            self.rope,
            *(partial(self.serve, name) for name in ("tables", "unpooled", "quantized")),
        ]
        makers += 2 * [
            self.grouped_selects,
            self.lookup_gradients,
            self.sparse_gradient,
            self.rope_gradient,
            self.fused_rope,
            partial(self.serve, "cached"),
            *(partial(self.train, name) for name in ("rowwise", "host")),
        ]
        makers += [
            self.renorm,
            self.quantize,
            self.accumulate,
            self.dense_gradient,
            self.bad_offsets,
        ]
        makers += [self.bad_function]
        self.random.shuffle(makers)
        self.steps = [*(make() for make in makers), self.restart()]

    def randn(self, *shape):
        return torch.randn(shape).to(self.device)

    def ids(self, *shape):
        shape = shape or (self.random.randint(1, 70),)
        dtype = self.random.choice([torch.int32, torch.int64])
        return torch.randint(ZERO_ROW, shape, dtype=dtype).to(self.device)

    def batch(self, longest=4):
        size = self.random.randint(4, 20)
        return make_batch(self.device, batch_size=size, longest=longest, weighted=True, pruned=True)

    def with_bad_id(self, name, calls, call, ids, stand_in, share=0.3):
        """`stand_in` is a good id that gives what a bad one does."""
        if self.random.random() >= share:
            return Step(name, calls, partial(call, ids))
        place, bad = self.random.randrange(ids.numel()), ids.clone()
        ids.view(-1)[place], bad.view(-1)[place] = stand_in, self.random.choice([BAD, -BAD])
        return Step(name, calls, partial(call, ids), partial(call, bad))

    def index_select(self):
        dim = self.random.randrange(2)
        weight, ids = self.shared.weight, self.ids() % DIM
        return Step("index_select", 1, lambda: [rowpool.index_select(weight, dim, ids)])

    def grouped_selects(self):
        inputs, ids = [self.shared.weight, self.shared.angles], [self.ids(), self.ids()]
        flat, flat_ids = torch.cat([rows.flatten() for rows in inputs]), torch.cat(ids)
        sizes = ([len(part) for part in ids], [ROWS, ROWS], [DIM, HEAD])

        def run():
            batched = fbgemm.batch_index_select_dim0(flat, flat_ids, *sizes)
            return [batched, *fbgemm.group_index_select_dim0(inputs, ids)]

        return Step("grouped selects", 2, run)

    def embedding(self):
        options = self.random.choice([{}, {"scale": 3.0, "output_dtype": torch.bfloat16}])
        weight, ids = self.shared.weight, self.ids()
        return Step("embedding", 1, lambda: [rowpool.embedding(ids, weight, **options)])

    def embedding_module(self):
        words = self.shared.words
        return self.with_bad_id("nn.Embedding", 1, lambda ids: [words(ids)], self.ids(), ZERO_ROW)

    def embedding_bag(self):
        weight, mode = self.shared.weight, self.random.choice(["sum", "mean", "max"])
        ids = self.ids(3, self.random.choice([1, 5, 40, 3000]))
        return Step("embedding_bag", 1, lambda: [rowpool.embedding_bag(ids, weight, mode=mode)])

    def quantized_embedding(self):
        rows, ids = self.shared.rows, self.ids()
        return Step("quantized embedding", 1, lambda: [rowpool.embedding(ids, rows)])

    def quantized_embedding_bag(self):
        rows, ids = self.shared.rows, self.ids(9, 5)
        return Step("quantized embedding_bag", 1, lambda: [rowpool.embedding_bag(ids, rows)])

    def bad_function(self):
        """Its fault is raised by whichever thread next calls a function."""
        shared, q = self.shared, self.randn(6, 2, HEAD)
        call = self.random.choice(
            [
                lambda ids: [rowpool.index_select(shared.weight, 0, ids)],
                lambda ids: [rowpool.embedding_bag(ids.view(2, 3), shared.weight, mode="sum")],
                lambda ids: [rowpool.rope(q, None, ids, shared.angles)[0]],
            ]
        )
        return self.with_bad_id("a function with a bad id", 1, call, self.ids(6), ZERO_ROW, share=1)

    def lookup_gradients(self):
        # A leaf for each, since autograd adds a GPU's gradients in no fixed order.
        leaves, ids = (
            [self.shared.weight.detach().requires_grad_() for _ in range(3)],
            self.ids(8, 3),
        )
        weights, flat = self.randn(8, 3).requires_grad_(), ids.flatten()
        gradients = [self.randn(24, DIM), self.randn(8, 3, DIM), self.randn(8, DIM)]

        def run():
            outputs = [
                rowpool.index_select(leaves[0], 0, flat),
                rowpool.embedding(ids, leaves[1]),
                rowpool.embedding_bag(ids, leaves[2], mode="sum", per_sample_weights=weights),
            ]
            return [*outputs, *torch.autograd.grad(outputs, [*leaves, weights], gradients)]

        return Step("lookups with gradients", 7, run)

    def sparse_gradient(self):
        weight, ids = self.shared.weight.detach().requires_grad_(), self.ids()
        gradient = self.randn(len(ids), DIM)

        def run():
            output = rowpool.embedding(ids, weight, sparse=True)
            (found,) = torch.autograd.grad(output, weight, gradient)
            dense = torch.zeros_like(weight).index_add_(0, found._indices()[0], found._values())
            return [output, dense]

        return Step("a sparse gradient", 2, run)

    def renorm(self):
        ids = self.ids()

        def run():
            weight = self.shared.weight.clone()
            return [rowpool.embedding(ids, weight, max_norm=4.0), weight]

        return Step("max_norm", 2, run)

    def quantize(self):
        values, ids = self.randn(5, DIM), self.ids(5)

        def run():
            rows = rowpool.quantize(self.shared.weight, "int8")
            rows.replace_rows(ids, values)
            return [rows.dequantize()]

        return Step("quantize, replace_rows, dequantize", 3, run)

    def rope(self):
        positions, interleaved = self.ids(), self.random.random() < 0.5
        angles = self.random.choice([self.shared.angles, self.shared.frequencies])
        q, k = (self.randn(len(positions), heads, HEAD).half() for heads in (4, 1))
        call = partial(rowpool.rope, q, k, positions, angles, interleaved=interleaved)
        return Step("rope", 1, call)

    def rope_gradient(self):
        positions = self.ids(7)
        q, gradient = self.randn(7, 2, HEAD).requires_grad_(), self.randn(7, 2, HEAD)

        def run():
            output, _ = rowpool.rope(q, None, positions, self.shared.frequencies)
            return [output, *torch.autograd.grad(output, q, gradient)]

        return Step("rope with its gradient", 2, run)

    def fused_rope(self):
        q, k, v = self.randn(5, 4, HEAD).split([2, 1, 1], dim=1)
        positions, slots = self.ids(5), torch.tensor([6, 0, -1, 3, 2], device=self.device)
        norm = rotary.HeadNorm(self.randn(HEAD), self.randn(HEAD))

        def run():
            pages = q.new_zeros(2, 2, 4, 1, HEAD)
            options = {"norm": norm, "cache": rotary.PagedCache(*pages), "slots": slots}
            return [*rowpool.fused_rope(q, k, v, positions, self.shared.angles, **options), pages]

        return Step("fused_rope", 1, run)

    def serve(self, name):
        tables, (ids, offsets, weights) = self.shared.served[name], self.batch()
        weights = None if name == "unpooled" else weights
        return self.with_bad_id(name, 1, lambda ids: [tables(ids, offsets, weights)], ids, -1)

    def gradient_of(self, batch):
        return self.randn(len(batch.offsets) // len(SHAPES), self.trained["adam"].output_dim)

    def train(self, name):
        tables, batch = self.trained[name], self.batch()
        gradient, prefetches = self.gradient_of(batch), name == "host"

        def run(ids):
            if prefetches:
                with torch.cuda.stream(self.side) if self.side else contextlib.nullcontext():
                    tables.prefetch(ids, batch.offsets)
            output = tables(ids, batch.offsets, batch.weights)
            output.backward(gradient)
            return [output]

        return self.with_bad_id(f"training ({name})", 2 + prefetches, run, batch.ids, -1, share=0.5)

    def bad_offsets(self):
        tables, batch = self.trained["rowwise"], self.batch()
        gradient = self.gradient_of(batch)
        batch.offsets[2] = BAD

        def spoiled():
            tables(*batch).backward(gradient)
            return []  # The output is unspecified. `restart` shows that nothing was trained.

        return Step("training with bad offsets", 2, list, spoiled)

    def accumulate(self):
        tables, first, sizes = (
            self.trained["adam"],
            self.batch(longest=30),
            [[2, 1], [0, 4], [3, 3]],
        )
        second, blocks = make_block_batch(self.device, sizes), tables.blocks(sizes)
        gradients = self.gradient_of(first), self.randn(blocks.output_size)

        def run():
            outputs = [tables(*first), tables(*second, blocks=blocks)]
            with tables.accumulate():
                outputs[0].backward(gradients[0])
            outputs[1].backward(gradients[1])
            return outputs

        return Step("one update from two calls", 3, run)

    def dense_gradient(self):
        tables, batch = self.trained["dense"], self.batch()
        leaves, gradient = [tables.storage, batch.weights.requires_grad_()], self.gradient_of(batch)

        def run():
            output = tables(*batch)
            return [output, *torch.autograd.grad(output, leaves, gradient)]

        return Step("the tables' gradients", 3, run)

    def restart(self):
        live = []
        for tables in (self.trained[name] for name in ("rowwise", "adam", "host")):
            live.append(tables.step)
            for table in range(len(SHAPES)):
                live += [tables.weight(table), *tables.optimizer_state(table).values()]
        first = [view.clone() for view in live]

        def run():
            self.trained["host"].flush(evict=True)
            trained = [view.clone() for view in live]
            for view, values in zip(live, first, strict=True):
                view.copy_(values)
            return trained

        return Step("flush, and the trained state", 1, run)
