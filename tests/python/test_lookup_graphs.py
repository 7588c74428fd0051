"""The drop-in lookups under opcheck, torch.compile, torch.export and CUDA graphs."""

import copy
import io

import pytest
import torch

import rowpool
from rowpool.compat import fbgemm
from support import assert_same, capture

ROWS = 11


class Everything(torch.nn.Module):
    """Every lookup, each with its own rows, so that no sum's order is left to the compiler."""

    def __init__(self, device):
        super().__init__()
        self.words = rowpool.nn.Embedding(ROWS, 4, padding_idx=-1, max_norm=1.5, device=device)
        self.bags = rowpool.nn.EmbeddingBag(ROWS, 4, mode="sum", device=device)
        self.rows = torch.nn.ParameterList(torch.randn(ROWS, 4, device=device) for _ in range(7))

    def forward(self, ids, offsets, weights):
        rows, count = self.rows, ids.size(0)
        return (
            self.words(ids),
            self.bags(ids, offsets, weights),
            rowpool.embedding(ids, rows[0]),
            rowpool.embedding(ids, rows[1], vocab_range=(3, 9), scale=0.5, output_dtype=torch.half),
            rowpool.embedding_bag(ids, rows[2], offsets, mode="max"),
            rowpool.index_select(rows[3].t(), -1, ids),
            *fbgemm.group_index_select_dim0([rows[4], rows[5]], [ids, ids]),
            fbgemm.batch_index_select_dim0(rows[6].flatten(), ids, [count], [ROWS], [4], True),
        )


def make_inputs(device, count, bags=3):
    offsets = torch.randint(count, (bags,)).sort().values
    offsets[0] = 0
    weights = torch.randn(count).to(device).requires_grad_()
    return torch.randint(ROWS, (count,)).to(device), offsets.to(device), weights


def step(function, module, inputs):
    outputs = function(*inputs)
    detached = [output.detach() for output in outputs]
    return detached, torch.autograd.grad(outputs, [inputs[-1], *module.parameters()], detached)


@pytest.mark.compile
def test_operators_pass_opcheck(device):
    ids, offsets, weights = make_inputs(device, 6)
    rows = torch.randn(ROWS, 4, device=device, requires_grad=True)
    fixed, ops = rows.detach(), torch.ops.rowpool
    for operator, arguments in [
        (ops.index_select, (rows, 0, ids)),
        (ops.index_select_into, (fixed, 0, ids, torch.zeros(6, 4, device=device))),
        (ops.embedding, (rows, ids.view(2, 3))),
        (ops.embedding, (rows, ids, 2, 9, 0.5, torch.float16, 3, True)),
        (ops.embedding_bag, (rows, ids, offsets, weights, False, 0, 1, False, False)),
        (ops.embedding_bag, (rows, ids.view(2, 3), None, None, False, 3, -1, False, False)),
        (ops.group_index_select, ([rows, fixed * 2], [ids, offsets])),
        (ops.batch_index_select, (rows, ids, [3, 3], [ROWS, ROWS], [1, 3], True)),
    ]:
        results = torch.library.opcheck(operator.default, (0, False, *arguments))
        assert set(results.values()) == {"SUCCESS"}
    renorm = (fixed.clone(), ids, None, False, 0, -1, 1.0, 2.0)
    assert set(torch.library.opcheck(ops.embedding_renorm.default, renorm).values()) == {"SUCCESS"}


@pytest.mark.compile
def test_one_compiled_graph_serves_every_size(device):
    module = Everything(device)
    twin = copy.deepcopy(module)
    compiled = torch.compile(module, fullgraph=True, dynamic=True)
    for count, bags, stance in [(7, 3, "default"), (20, 5, "fail_on_recompile")]:
        inputs = make_inputs(device, count, bags)
        version = module.words.weight._version
        with torch.compiler.set_stance(stance):
            assert_same(step(compiled, module, inputs), step(twin, twin, inputs))
        assert_same(module.state_dict(), twin.state_dict())
        assert module.words.weight._version > version


@pytest.mark.compile
def test_out_and_sparse_gradients_under_the_compiler(device):
    rows = torch.randn(ROWS, 4, device=device)
    ids, out = torch.tensor([3, 3, 1], device=device), torch.empty(3, 4, device=device)
    select = torch.compile(rowpool.index_select, fullgraph=True, backend="aot_eager")
    select(rows, 0, ids, out=out)
    assert_same(out, rows[ids])
    module = rowpool.nn.Embedding.from_pretrained(rows, freeze=False, sparse=True)
    torch.compile(lambda ids: module(ids).sum(), backend="aot_eager")(ids).backward()
    assert module.weight.grad.is_sparse
    assert module.weight.grad.to_dense()[:4, 0].tolist() == [0, 1, 0, 2]


@pytest.mark.compile
def test_an_exported_program_looks_up_and_trains(device):
    module = Everything(device)
    twin = copy.deepcopy(module)
    sizes = [{0: torch.export.Dim.DYNAMIC}] * 3
    program = torch.export.export(module, make_inputs(device, 7), dynamic_shapes=sizes)
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    inputs = make_inputs(device, 20, 5)
    assert_same(step(loaded, loaded, inputs), step(twin, twin, inputs))


@pytest.mark.graph
def test_a_replay_follows_new_ids(cuda):
    module, static = Everything(cuda), make_inputs(cuda, 300, 9)
    graph, results = capture(lambda: step(module, module, static))
    twin = copy.deepcopy(module)
    for _ in range(2):
        inputs = make_inputs(cuda, 300, 9)
        for target, source in zip(static, inputs, strict=True):
            target.detach().copy_(source.detach())
        graph.replay()
        assert_same(results, step(twin, twin, inputs))


@pytest.mark.graph
def test_a_sparse_gradient_is_captured(cuda):
    rows = torch.randn(ROWS, 4, device=cuda, requires_grad=True)
    ids = torch.zeros(3, dtype=torch.int64, device=cuda)
    graph, (gradient,) = capture(
        lambda: torch.autograd.grad(rowpool.embedding(ids, rows, sparse=True).sum(), rows)
    )
    ids.copy_(torch.tensor([3, 1, 3]))
    graph.replay()
    assert gradient.cpu().to_dense()[:4, 0].tolist() == [0, 1, 0, 2]


@pytest.mark.graph
def test_capture_does_not_raise_a_past_fault(cuda):
    rows, ids = torch.ones(3, 2, device=cuda), torch.tensor([1, 3], device=cuda)

    def look_up():
        output = rowpool.embedding(ids, rows)
        if not torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()
        return output

    graph, output = capture(look_up)
    graph.replay()
    assert output.tolist() == [[1, 1], [0, 0]]
    with pytest.raises(IndexError, match="faults in all: 2"):
        rowpool.check()
