"""Quantized rows under opcheck, the compilers, the tracers and CUDA graphs."""

import io

import pytest
import torch

import rowpool
from quantized_support import make_quantized, make_remapping
from rowpool import QuantizedRows, quantize
from rowpool._formats import format_code
from rowpool._layout import PackedLayout
from rowpool.nn import QuantizedTables
from support import SHAPES, assert_same, capture, make_batch, need_caching_allocator, peak_bytes


class Model(torch.nn.Module):
    def __init__(self, device, **options):
        super().__init__()
        remappings = [make_remapping(50, 50), None, None]
        self.tables = make_quantized(device, remappings=remappings, **options)

    def forward(self, ids, offsets, weights: torch.Tensor | None = None):
        return self.tables(ids, offsets, weights) * 2


class SingleTable(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.data = torch.nn.Buffer(quantize(torch.randn(300, 6), "float8_e5b15").data.to(device))

    def forward(self, ids, offsets, weights):
        rows = QuantizedRows(self.data, "float8_e5b15", 6)
        options = {"mode": "sum", "per_sample_weights": weights, "include_last_offset": True}
        return (
            rowpool.embedding(ids, rows, output_dtype=torch.float16),
            rowpool.embedding_bag(ids, rows, offsets, **options),
            quantize(rows.dequantize(), "int4_back", row_alignment=16).dequantize(),
        )


MODELS = [
    Model,
    lambda device: Model(device, output_dtype=torch.uint8),
    lambda device: Model(device, on_fault="repair"),
    SingleTable,
]


def test_the_layout_text_that_exported_programs_store():
    layout = PackedLayout.pack(
        [(5, 4), (3, 2)], ["int4", "float8"], [1, 0], "mean", 16, 128, "repair"
    )
    layout = layout.with_remappings([7, 0])
    assert layout.encode() == "packed 1 1 2 5 4 0 9 16 0 7 3 2 128 459783 16 7 0 2 1 0 1"
    assert PackedLayout.decode(layout.encode()) == layout


@pytest.mark.compile
def test_the_operators_pass_opcheck(device):
    tables, batch = Model(device).tables, make_batch(device, weighted=True)
    table = (tables.padded_rows(2).clone(), format_code("int8_back"), 36)
    lookup = (0, False, *table, torch.float16, batch.ids)
    values = torch.randn(len(batch.ids), 36, device=device)
    served = (tables._layout_text, tables.storage, *batch)
    native = torch.ops.rowpool
    for operator, arguments in [
        (native.tables_forward, (*served, torch.float16, 0, False, tables._remapping)),
        (native.tables_forward, (*served, torch.uint8, 0, False, tables._remapping)),
        (native.quantized_embedding, lookup),
        (native.quantized_embedding_bag, (*lookup, batch.offsets, batch.weights, True, 0, -1)),
        (native.quantize_rows, (0, *table, values, 0, batch.ids, None)),
        (native.dequantize_rows, (*table, torch.bfloat16)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.compile
@pytest.mark.parametrize("make", MODELS)
def test_compiled_code_takes_any_batch(device, make):
    model = make(device)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for batch_size in (6, 11):
        batch = make_batch(device, batch_size=batch_size, weighted=True)
        assert_same(compiled(*batch), model(*batch))


@pytest.mark.compile
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_modules_that_count_share_a_graph_but_not_their_counts(device, backend):
    batch = make_batch(device)
    modules = [make_quantized(device, on_fault="repair") for _ in range(3)]
    with torch._dynamo.config.patch(recompile_limit=1):
        for count, tables in enumerate(modules):
            ids = batch.ids.clone()
            ids[:count] = 10**6
            torch.compile(tables, fullgraph=True, backend=backend)(ids, batch.offsets).cpu()
    assert [tables.fault_count for tables in modules] == [0, 1, 2]


@pytest.mark.compile
def test_the_compiler_knows_that_the_tables_stay_in_place(device):
    """Otherwise mode="reduce-overhead" would copy them before each replay."""
    static = []

    def backend(graph, inputs):
        nodes = graph.graph.find_nodes(op="placeholder")
        static.extend(
            tensor.dtype
            for node, tensor in zip(nodes, inputs, strict=True)
            if node.meta["tensor_dict"].get("_dynamo_static_input_type")
        )
        return graph

    torch.compile(Model(device), backend=backend, fullgraph=True)(*make_batch(device))
    assert set(static) == {torch.uint8, torch.int32}


@pytest.mark.compile
def test_compiled_code_updates_rows_and_follows_new_remappings(device):
    model, batch = Model(device), make_batch(device)
    large = QuantizedTables([(3, 5), (2**18, 5)], "int4", device=device)
    ids, values = torch.tensor([1], device=device), torch.ones(1, 5, device=device)
    update = torch.compile(large.replace_rows, fullgraph=True)
    update(1, ids, values)
    assert peak_bytes(device, lambda: update(1, ids + 1, values)) < large.nbytes / 4
    assert large.dequantize(1)[:4, 0].tolist() == [0, 1, 1, 0]
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for remappings in (
        None,
        [None, make_remapping(9, 7), None],
        [None, make_remapping(8, 7), None],
    ):
        model.tables.set_remappings(remappings)
        assert_same(compiled(*batch), model(*batch))


@pytest.mark.compile
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("make", MODELS)
def test_an_exported_program_is_saved_and_takes_any_batch(device, make, strict):
    model, file = make(device), io.BytesIO()
    sizes = [{0: torch.export.Dim.DYNAMIC}] * 3
    example = tuple(make_batch(device, weighted=True))
    torch.export.save(
        torch.export.export(model, example, dynamic_shapes=sizes, strict=strict), file
    )
    batch = make_batch(device, batch_size=11, weighted=True)
    assert_same(torch.export.load(file).module()(*batch), model(*batch))


def saved_and_loaded(script):
    return torch.jit.load(io.BytesIO(script.save_to_buffer()))


TRACERS = {
    "script": lambda model, _: saved_and_loaded(torch.jit.script(model)),
    "trace": lambda model, batch: saved_and_loaded(torch.jit.trace(model, tuple(batch))),
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
    "fx, script": lambda model, _: torch.jit.script(torch.fx.symbolic_trace(model)),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("tracer", TRACERS)
def test_scripted_and_traced_modules_look_up_and_report(device, tracer):
    model = Model(device)
    traced = TRACERS[tracer](model, make_batch(device, weighted=True))
    batch = make_batch(device, batch_size=11, weighted=True)
    assert_same(traced(*batch), model(*batch))
    if tracer != "trace":
        assert_same(traced(*batch[:2]), model(*batch[:2]))
    batch.ids[0] = 999
    with pytest.raises((IndexError, RuntimeError), match="id 999 at position 0"):
        (traced(*batch), rowpool.check())


@pytest.mark.graph
def test_a_replay_follows_new_ids_rows_and_remappings(cuda):
    model, static = Model(cuda), make_batch(cuda, weighted=True, capacity=100)
    graph, output = capture(lambda: model(*static))
    for _ in range(2):
        for target, source in zip(
            static, make_batch(cuda, weighted=True, capacity=100), strict=True
        ):
            target.copy_(source)
        model.tables.replace_rows(
            1, torch.arange(7, device=cuda), torch.randn(SHAPES[1], device=cuda)
        )
        model.tables.set_remappings([make_remapping(50, 50), None, None])
        graph.replay()
        assert_same(output, model(*static))


@pytest.mark.graph
def test_updates_and_quantizing_are_captured_and_report_later(cuda):
    tables = make_quantized(cuda)
    ids, values = torch.tensor([1, 2], device=cuda), torch.ones(2, 16, device=cuda)
    graph, (_, rows) = capture(
        lambda: (tables.replace_rows(0, ids, values), quantize(values, "int4"))
    )
    ids.add_(2)
    values.normal_()
    graph.replay()
    assert_same(rows.data, quantize(values, "int4").data)
    assert_same(tables.rows(0).data[3:5], rows.data)
    values[1, 0] = torch.nan
    graph.replay()
    with pytest.raises(ValueError, match=r"row 1 of the values holds NaN.*faults in all: 2"):
        rowpool.check()


@pytest.mark.graph
@pytest.mark.compile
@pytest.mark.parametrize("on_fault", ["raise", "repair"])
def test_reduce_overhead(cuda, on_fault):
    need_caching_allocator(cuda)
    model = Model(cuda, on_fault=on_fault)
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        batch = make_batch(cuda, capacity=100)
        assert_same(compiled(*batch), model(*batch))
