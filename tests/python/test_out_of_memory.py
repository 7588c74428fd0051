"""A call that runs out of memory, at whichever allocation, changes nothing and can be repeated."""

import contextlib
import gc
import itertools
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rowpool
from quantized_support import MIXED, make_quantized, make_remapping, make_values
from rowpool import optim, rotary
from rowpool.nn import QuantizedTables
from support import (
    SHAPES,
    assert_same,
    make_batch,
    make_block_batch,
    make_tables,
    need_caching_allocator,
    snapshot,
    train,
)

ADAM = {"optimizer": optim.Adam(0.05), "dtype": torch.float16}
CACHED = {"host_tables": [0, 2], "cache_fraction": 0.2}
BLOCK, LARGEST_SMALL_BLOCK = 512, 2**20  # Of PyTorch's allocator on a GPU.


class FailingAllocation(TorchDispatchMode):
    """Fails the operator that makes the given allocation, with the error that it would raise."""

    WITH_WORKSPACE = ("_tables_update", "_tables_prefetch", "quantize_rows", "embedding_renorm")

    def __init__(self, number):
        super().__init__()
        self.left = number

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator._opname in self.WITH_WORKSPACE:
            self.allocate(operator)
        result = operator(*arguments, **keywords or {})
        if not any(returned.alias_info for returned in operator._schema.returns):
            tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
            if any(tensor.numel() and not tensor.is_meta for tensor in tensors):
                self.allocate(operator)
        return result

    def allocate(self, operator):
        self.left -= 1
        if self.left == -1:
            kind = MemoryError if operator.namespace == "rowpool" else torch.OutOfMemoryError
            raise kind(f"out of memory in {operator}")


@contextlib.contextmanager
def only_free(size):
    """Leaves the GPU's allocator so many bytes for small tensors, and no way to get more."""
    allocate = partial(torch.empty, dtype=torch.uint8, device="cuda")
    room, taken = allocate(size), []
    torch.cuda.empty_cache()
    gc.disable()  # It would free more.
    torch.cuda.set_per_process_memory_fraction(1e-9)
    try:
        for block in (LARGEST_SMALL_BLOCK, 2**16, 2**12, BLOCK):
            with contextlib.suppress(torch.OutOfMemoryError):
                while True:
                    taken.append(allocate(block))
        del room
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        gc.enable()
        taken.clear()


def growing_room():
    size = 0
    while size <= LARGEST_SMALL_BLOCK:
        yield only_free(size)
        size += max(size // 6 // BLOCK, 1) * BLOCK


class Scenario:
    """`act(shortage)` does the part under test inside `shortage`, and returns its tensors."""

    def __init__(self, act, tables=None):
        self.act, self.tables = act, tables

    def state(self):
        """All that a failure must leave alone."""
        if self.tables is None:
            return None
        module = self.tables
        buffers = {name: (str(one.device), str(one.dtype)) for name, one in module.named_buffers()}
        kinds = (buffers, str(module.output_dtype), getattr(module, "pending", 0))
        saves = not (module.storage.is_meta or kinds[-1])
        return kinds, snapshot(module) if saves else {}

    def finish(self, results):
        """With what the tables give from here on."""
        if self.tables is None:
            return results
        batches = [make_batch(self.tables.storage.device) for _ in range(2)]
        trains = not isinstance(self.tables, QuantizedTables)
        later = [train(self.tables, batch) if trains else self.tables(*batch) for batch in batches]
        return results, later, snapshot(self.tables)


def warm_tables(device, **options):
    """With trained state, and with trained rows in any cache."""
    tables = make_tables(device, **options)
    train(tables, make_batch(device))
    return tables


def forward(device, **options):
    tables, batch = warm_tables(device, **options), make_batch(device, weighted=True)
    batch = batch._replace(weights=batch.weights.half())  # So that they need a copy.

    def act(shortage):
        with shortage:
            return tables(*batch).detach()

    return Scenario(act, tables)


def backward(device, calls=1, **options):
    tables = warm_tables(device, **options)
    batches = [make_batch(device, weighted=True) for _ in range(calls)]
    gradients = [torch.randn(tables.output_dim, 6).to(device).T for _ in batches]  # Copied too.

    def act(shortage):
        weights = [batch.weights.detach().requires_grad_() for batch in batches]
        outputs = [tables(*batch[:2], own) for batch, own in zip(batches, weights, strict=True)]
        with shortage:
            return torch.autograd.grad(outputs, [*weights, *tables.parameters()], gradients)

    return Scenario(act, tables)


def micro_batch(device, last, **options):
    tables, sizes = warm_tables(device, **options), [[2, 1], [0, 4], [3, 3]]
    with tables.accumulate():
        train(tables, make_batch(device))
    batch, blocks = make_block_batch(device, sizes), tables.blocks(sizes)
    gradient = torch.randn(blocks.output_size).to(device)

    def act(shortage):
        with contextlib.nullcontext() if last else tables.accumulate(), shortage:
            tables(*batch, blocks=blocks).backward(gradient)

    return Scenario(act, tables)


def calling(tables, call):
    def act(shortage):
        with shortage:
            result = call()
        return result if isinstance(result, torch.Tensor) else None

    return Scenario(act, tables)


def prefetch(device):
    tables, batch = warm_tables(device, **ADAM, **CACHED), make_batch(device)

    def call():
        tables.prefetch(*batch[:2])
        return tables(*batch).detach()

    return calling(tables, call)


def move(device, make, **options):
    """On the CPU, `to_empty` stands in for a move."""
    if device == "cuda":
        tables = make("cpu", **options)
        return calling(tables, lambda: tables.to(device))
    tables = make("meta", **options)

    def act(shortage):
        with shortage:
            tables.to_empty(device=device)
        tables.load_state_dict(state)

    state = make(device, **options).state_dict()
    return Scenario(act, tables)


def cast(device, **options):
    tables = warm_tables(device, **options)
    return calling(tables, tables.bfloat16)


def pruned(device, **options):
    remappings = [None, make_remapping(7, 7), make_remapping(300, 300)]
    return make_quantized(device, remappings=remappings, **options)


def load(device, make, into=None, **options):
    """A meta module goes where the state is. Any other takes it from the host."""
    tables = make(into or device, **options)
    state = snapshot(make(device, **options))
    if into == "meta":
        state = {key: value.to(device) for key, value in state.items()}
    return calling(tables, lambda: tables.load_state_dict(state, assign=into == "meta"))


def serve(device, **options):
    tables, batch = pruned(device, **options), make_batch(device)
    return calling(tables, lambda: tables(*batch))


def replace_rows(device, **options):
    tables, ids = pruned(device, **options), torch.arange(6, device=device)[::2]  # Copied.
    values = torch.randn(3, SHAPES[2][1]).to(device)
    return calling(tables, lambda: tables.replace_rows(2, ids, values))


def constructing(make):
    def act(shortage):
        torch.manual_seed(1)
        with shortage:
            scenario.tables = make()

    scenario = Scenario(act)
    return scenario


def construct(device, **options):
    return constructing(lambda: make_tables(device, **options))


def quantize_tables(device):
    trained = warm_tables(device, **CACHED)
    return constructing(lambda: QuantizedTables.from_tables(trained, MIXED, **CACHED))


def quantize_from_host(device):
    values = make_values()
    return constructing(lambda: QuantizedTables.from_tensors(iter(values), MIXED, device=device))


def rebuild(device):
    state = pruned(device).state_dict()
    return constructing(lambda: QuantizedTables.from_state_dict(state, device=device))


def function(device, call, trains=True):
    rows = torch.randn(40, 16).to(device).requires_grad_(trains)
    ids = torch.randint(40, (8, 5)).to(device).T  # So that they need a copy.

    def act(shortage):
        with shortage:
            output = call(rows, ids)
            gradients = torch.autograd.grad(output, rows, output.detach()) if trains else ()
        return output.detach(), [gradient.cpu().to_dense() for gradient in gradients]

    return Scenario(act)


def rotate(rows, ids):
    angles = rotary.frequencies(16, device=rows.device).table(40)
    return rowpool.rope(rows.view(5, 8, 16), None, ids[:, 0], angles)[0]


def round_trip(rows, ids):
    packed = rowpool.quantize(rows, "int4")
    return torch.cat([packed.dequantize(), rowpool.embedding_bag(ids, packed)])


SCENARIOS = {
    "forward": forward,
    "forward, cached": partial(forward, **ADAM, **CACHED),
    "backward": partial(backward, **ADAM),
    "backward, cached": partial(backward, **ADAM, **CACHED),
    "backward of two calls": partial(backward, calls=2),
    "backward to a gradient": partial(backward, optimizer=None),
    "a micro-batch": partial(micro_batch, last=False),
    "the last micro-batch, cached": partial(micro_batch, last=True, **CACHED),
    "prefetch": prefetch,
    "construct": partial(construct, **ADAM, **CACHED),
    "move": partial(move, make=make_tables, **ADAM, **CACHED),
    "cast": partial(cast, **CACHED),
    "load into meta": partial(load, make=make_tables, into="meta", **ADAM, **CACHED),
    "quantize tables": quantize_tables,
    "quantize from the host": quantize_from_host,
    "quantized: forward": partial(serve, output_dtype=torch.uint8, **CACHED),
    "quantized: replace_rows": partial(replace_rows, **CACHED),
    "quantized: move": partial(move, make=pruned, **CACHED),
    "quantized: load": partial(load, make=pruned),
    "quantized: load into meta": partial(load, make=pruned, into="meta"),
    "quantized: from_state_dict": rebuild,
    "index_select": partial(function, call=lambda w, ids: rowpool.index_select(w, 0, ids[0])),
    "embedding": partial(function, call=lambda w, ids: rowpool.embedding(ids, w, sparse=True)),
    "bags": partial(function, call=lambda w, ids: rowpool.embedding_bag(ids, w, mode="max")),
    "rope": partial(function, call=rotate),
    "quantized rows": partial(function, call=round_trip, trains=False),
}
every_scenario = pytest.mark.parametrize("make", SCENARIOS.values(), ids=SCENARIOS)


def check_each_failure(make, device, shortages, *, inspects=True):
    """Inspecting the state after a failure also empties a cache."""

    def start():
        torch.manual_seed(0)
        return make(device)

    def finish(scenario, results):
        torch.manual_seed(2)
        return scenario.finish(results)

    plenty = contextlib.nullcontext()
    before, scenario = start().state(), start()
    expected, failures = finish(scenario, scenario.act(plenty)), 0
    for shortage in shortages:
        scenario = start()
        try:
            results = scenario.act(shortage)
        except torch.OutOfMemoryError:
            failures += 1
        else:
            assert_same(finish(scenario, results), expected)
            break
        if inspects and before is not None:
            kinds, values = scenario.state()
            assert kinds == before[0]
            assert_same(values, before[1])
        assert_same(finish(scenario, scenario.act(plenty)), expected)
    rowpool.check()
    print(f"{failures} failures", end=" ")
    assert failures


@every_scenario
def test_each_allocation_may_fail(device, make):
    for inspects in (True, False) if device == "cuda" else (True,):
        shortages = map(FailingAllocation, itertools.count())
        check_each_failure(make, device, shortages, inspects=inspects)


@every_scenario
def test_a_gpu_may_really_run_out(cuda, make):
    need_caching_allocator(cuda)
    check_each_failure(make, cuda, growing_room())
