"""Every family of operators on a PrivateUse1 device: the CPU's results, on the current stream."""

import pytest
import torch

import plugin
import rowpool
from rowpool import optim, rotary
from rowpool.compat import fbgemm, flashinfer
from rowpool.nn import EmbeddingTables, QuantizedTables
from support import SHAPES, make_batch, make_block_batch, snapshot, train

ROWS, DIM = 40, 24
ADAM = optim.Adam(0.05, eps=0.01)


def values(device, *shape):
    return torch.randn(shape).to(device)


def ids_on(device, *shape):
    return torch.randint(ROWS, shape).to(device)


def tables_on(device, **options):
    return EmbeddingTables(SHAPES, seed=1, **options).to(device)


def with_gradients(outputs, *inputs):
    gradients = [values(one.device, *one.shape) for one in outputs]
    return outputs, torch.autograd.grad(outputs, inputs, gradients)


def index_select(device):
    source = values(device, 3, ROWS, DIM).requires_grad_()
    return with_gradients([rowpool.index_select(source, 1, ids_on(device, 50))], source)


def index_select_of_a_view(device):
    return rowpool.index_select(values(device, DIM, ROWS).half().t(), 0, ids_on(device, 18)[::2])


def embedding(device):
    weight = values(device, ROWS, DIM).requires_grad_()
    return with_gradients([rowpool.embedding(ids_on(device, 4, 9), weight, max_norm=4.0)], weight)


def embedding_bag(device):
    weight = values(device, ROWS, DIM).requires_grad_()
    scales = values(device, 6, 5).requires_grad_()
    ids = ids_on(device, 6, 5)
    pooled = rowpool.embedding_bag(ids, weight, mode="sum", per_sample_weights=scales)
    return with_gradients([pooled, rowpool.embedding_bag(ids, weight, mode="max")], weight, scales)


def quantized_rows(device):
    rows = rowpool.quantize(values(device, ROWS, DIM), "int4")
    rows.replace_rows(ids_on(device, 3), values(device, 3, DIM))
    return rows.data, rows.dequantize(), rowpool.embedding_bag(ids_on(device, 6, 5), rows)


def quantized_tables(device):
    tables = QuantizedTables.from_tables(tables_on(device), ["int8", "float16", "int4"])
    return tables(*make_batch(device, weighted=True)), snapshot(tables)


def training(device):
    tables = tables_on(device, optimizer=ADAM)
    return [train(tables, make_batch(device, weighted=True)) for _ in range(2)], snapshot(tables)


def training_in_blocks(device):
    tables, sizes = tables_on(device), [[2, 1], [1, 3], [0, 2]]
    output = tables(*make_block_batch(device, sizes), blocks=tables.blocks(sizes))
    output.backward(values(device, *output.shape))
    return output, snapshot(tables)


def accumulation(device):
    tables = tables_on(device, optimizer=ADAM)
    with tables.accumulate():
        outputs = [train(tables, make_batch(device)) for _ in range(2)]
    tables.update()
    return outputs, snapshot(tables)


def dense_gradient(device):
    tables = tables_on(device, optimizer=None)
    return train(tables, make_batch(device)), [one.grad for one in tables.parameters()]


def rope(device):
    q, k = (values(device, 2, 5, heads, 32).requires_grad_() for heads in (4, 2))
    frequencies = rotary.frequencies(32, device=device)
    by_table = rowpool.rope(q, k, ids_on(device, 2, 5), frequencies.table(ROWS), interleaved=True)
    return with_gradients([*by_table, *rowpool.rope(q, k, ids_on(device, 5), frequencies)], q, k)


def fused_rope(device):
    q, k, v = (values(device, 5, 2, 32) for _ in range(3))
    norm = rotary.HeadNorm(values(device, 32), values(device, 32))
    cache = rotary.PagedCache(values(device, 2, 4, 2, 32), values(device, 2, 4, 2, 32))
    slots = torch.tensor([7, 0, -1, 2, 5], device=device)
    angles = rotary.frequencies(32, device=device)
    turned = rowpool.fused_rope(q, k, v, None, angles, norm=norm, cache=cache, slots=slots)
    return turned, cache.k, cache.v


def flashinfer_rope(device):
    q, k = values(device, 5, 4, 32), values(device, 5, 2, 32)
    return flashinfer.apply_rope_pos_ids(q, k, ids_on(device, 5))


@pytest.mark.parametrize(("index", "stream"), [(0, 0), (1, 2)])
@pytest.mark.parametrize(
    "work",
    [
        index_select,
        index_select_of_a_view,
        embedding,
        embedding_bag,
        quantized_rows,
        quantized_tables,
        training,
        training_in_blocks,
        accumulation,
        dense_gradient,
        rope,
        fused_rope,
        flashinfer_rope,
    ],
)
def test_it_equals_the_cpu_and_uses_the_current_stream(work, index, stream):
    expected = work("cpu")
    assert plugin.take_used_streams() == set()
    torch.manual_seed(0)
    device = torch.device("emulator", index)
    with plugin.on_stream(plugin.stream_of(device, stream)):
        actual = work(device)
    assert plugin.take_used_streams() == {(index, stream)}
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5, check_device=False)
    rowpool.check()


def test_a_result_is_on_its_inputs_device():
    result = rowpool.index_select(values("emulator:2", ROWS, DIM), 0, ids_on("emulator:2", 4))
    assert result.device == torch.device("emulator:2")


def test_an_update_waits_for_the_stream_of_its_gradient():
    tables = tables_on("emulator:1")
    first, second = (plugin.stream_of("emulator:1", number) for number in (1, 3))
    with plugin.on_stream(first), tables.accumulate():
        train(tables, make_batch("emulator:1"))
    assert plugin.take_used_streams() == {(1, 1)}
    with plugin.on_stream(second):
        tables.update()
    assert plugin.take_used_streams() == {(1, 3)}
    assert plugin.waits == [(second, first)]


def test_fbgemms_default_device_is_the_gpu():
    module = fbgemm.DenseTableBatchedEmbeddingBagsCodegen([(ROWS, DIM)])
    assert module.current_device == torch.device("emulator:0")
    pooled = module(torch.tensor([3], device="emulator"), torch.tensor([0, 1], device="emulator"))
    assert torch.equal(pooled[0].cpu(), module.split_embedding_weights()[0][3].cpu())


def test_radians_are_converted_on_the_cpu_for_a_gpu_without_float64(monkeypatch):
    radians = torch.rand(8)
    expected = rotary.Frequencies.from_radians(radians).turns
    monkeypatch.setattr(rowpool._gpu, "VENDOR", "corex")
    monkeypatch.setattr(torch.Tensor, "double", lambda x: x.to(torch.float64) if x.is_cpu else x)
    turns = rotary.Frequencies.from_radians(radians.to("emulator:1")).turns
    assert turns.device == torch.device("emulator:1")
    assert torch.equal(turns.cpu(), expected)
