"""RoPE under opcheck, torch.compile, torch.export and CUDA graphs."""

import copy
import io

import pytest
import torch

from rowpool import fused_rope, index_select, rope, rotary
from support import assert_same, capture


class Training(torch.nn.Module):
    """Every kind of position and of angle, with a transposed q."""

    def __init__(self, device):
        super().__init__()
        frequencies = rotary.frequencies(8, scaling=rotary.Yarn(4, 16), device=device)
        self.register_buffer("turns", frequencies.turns)
        self.register_buffer("table", frequencies.table(64))
        self.register_buffer("starts", torch.tensor([0, 1, 3], device=device))
        self.amplitude = frequencies.amplitude
        self.axes = rotary.section_axes([3, 1])

    def forward(self, q, k, positions):
        q = q.transpose(1, 2)
        frequencies = rotary.Frequencies(self.turns, self.amplitude)
        q, k = rope(q, k, positions, frequencies, rotary_offset=(2, 0))
        q, _ = rope(q, k.detach(), None, self.table.chunk(2, dim=1), interleaved=True)
        k, _ = rope(k, None, positions.expand(2, -1, -1), self.table, axes=self.axes)
        ragged = rotary.Ragged(self.starts, self.starts[1:])
        _, k = rope(k.detach().flatten(0, 1), k.flatten(0, 1), ragged, frequencies)
        return q, k


def training_inputs(device, batch, length):
    shapes = (batch, 6, length, 10), (batch, length, 7, 10)
    q, k = (torch.randn(shape).to(device).requires_grad_() for shape in shapes)
    return q, k, torch.randint(64, (batch, length)).to(device)


def train(function, inputs):
    outputs = function(*inputs)
    detached = [output.detach() for output in outputs]
    return detached, torch.autograd.grad(outputs, inputs[:2], detached)


class Serving(torch.nn.Module):
    """In place on a packed QKV, into an FP8 cache, and into two views of one cache."""

    def __init__(self, device):
        super().__init__()
        self.register_buffer("table", rotary.frequencies(8, device=device).table(64))
        self.register_buffer("weight", torch.randn(8).to(device))
        self.register_buffer("scale", torch.tensor([0.5, 2.0], device=device))
        self.register_buffer(
            "codes", torch.zeros(2, 8, 2, 4, 8, device=device, dtype=torch.float8_e4m3fn)
        )
        self.register_buffer("latents", torch.zeros(8, 4, 2, 16, device=device))

    def forward(self, qkv, positions, slots):
        q, k, v = (part.unflatten(1, (-1, 8)) for part in qkv.split([32, 16, 16], dim=1))
        rope(q, k, positions, self.table, inplace=True)
        pages = self.codes.transpose(2, 3)
        cache = rotary.PagedCache(pages[0], pages[1], self.scale, self.scale[:1])
        norm = rotary.HeadNorm(self.weight, self.weight)
        fused_rope(
            q, k, v, positions, self.table, norm=norm, cache=cache, slots=slots, inplace=True
        )
        cache = rotary.PagedCache(self.latents[..., 8:], self.latents[..., :8])
        return fused_rope(q, k, v, positions, self.table, cache=cache, slots=slots, return_k=False)[
            0
        ]


def serving_inputs(device, tokens):
    inputs = torch.randn(tokens, 64), torch.randint(64, (tokens,)), torch.randperm(32)[:tokens] - 1
    return tuple(tensor.to(device) for tensor in inputs)


def serve(function, module, inputs):
    qkv = inputs[0].clone()
    return function(qkv, *inputs[1:]), qkv, module.state_dict()


@pytest.mark.compile
def test_operators_pass_opcheck(device):
    ops, frequencies = torch.ops.rowpool, rotary.frequencies(4, device=device)
    q, k, v = (torch.randn(2, 3, 4, device=device).transpose(0, 1) for _ in range(3))
    positions, weight = torch.tensor([2, 0, 1], device=device), torch.randn(4, device=device)
    common = (positions, None, frequencies.turns, None, 1.5, None, 0, 0, False)
    caches = [torch.zeros(2, 2, 2, 4, device=device) for _ in "kv"]
    fused = (v, weight, weight, 1e-6, positions, *caches, None, None)
    for operator, arguments in [
        (ops.rope, (0, False, q.clone().requires_grad_(), k, *common, False)),
        (ops.rope_in_place, (0, False, q, None, *common, True)),
        (ops.fused_rope, (0, False, q, k, *common, False, *fused)),
        (ops.fused_rope_in_place, (0, False, q, k, *common, True, *fused)),
        (ops.rope_table, (*frequencies, 5, torch.float16)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.compile
def test_one_compiled_graph_trains_at_every_size(device):
    module = Training(device)
    compiled = torch.compile(module, fullgraph=True, dynamic=True)
    for batch, length, stance in [(5, 9, "default"), (3, 20, "fail_on_recompile")]:
        inputs = training_inputs(device, batch, length)
        with torch.compiler.set_stance(stance):
            assert_same(train(compiled, inputs), train(module, inputs))


@pytest.mark.compile
def test_one_compiled_graph_serves_at_every_size(device):
    module = Serving(device)
    twin = copy.deepcopy(module)
    compiled = torch.compile(module, fullgraph=True, dynamic=True)
    for tokens, stance in [(5, "default"), (19, "fail_on_recompile")]:
        inputs = serving_inputs(device, tokens)
        with torch.compiler.set_stance(stance), torch.inference_mode():
            assert_same(serve(compiled, module, inputs), serve(twin, twin, inputs))


def rotate_the_tail(heads, cache, slots, table):
    rope(heads[heads.size(0) // 2 :], None, None, table, inplace=True)
    return fused_rope(
        heads, heads, heads, None, table, cache=rotary.PagedCache(*cache), slots=slots
    )


@pytest.mark.compile
def test_written_views_may_start_at_an_offset_that_follows_a_dynamic_size(device):
    table = rotary.frequencies(8, device=device).table(64)
    compiled = torch.compile(rotate_the_tail, fullgraph=True, dynamic=True)
    for tokens, pages, stance in [(10, 5, "default"), (14, 7, "fail_on_recompile")]:
        heads, slots = torch.randn(tokens, 3, 8).to(device), torch.arange(tokens, device=device)
        written = heads, torch.zeros(2, pages, 4, 3, 8, device=device)
        twins = copy.deepcopy(written)
        with torch.compiler.set_stance(stance):
            assert_same(compiled(*written, slots, table), rotate_the_tail(*twins, slots, table))
        assert_same(written, twins)


@pytest.mark.compile
def test_the_compiler_may_not_write_to_a_view_of_an_input_with_an_offset(device):
    table, layers = (
        rotary.frequencies(8, device=device).table(4),
        torch.ones(3, 2, 4, 1, 8).to(device),
    )

    def compiled(function):
        return torch.compile(function, fullgraph=True, backend="aot_eager")

    ids = torch.tensor([1, 0, 3, 2], device=device)
    for write in (
        lambda layer: rope(layer[1], None, None, table, inplace=True),
        lambda layer: index_select(table[:, None], 0, ids, out=layer[1]),
    ):
        with pytest.raises(RuntimeError, match="view of an input that starts at element 64"):
            compiled(write)(layers[1])
    assert layers.eq(1).all()
    expected, _ = rope(layers[1, 1], None, None, table)
    compiled(lambda q: rope(q[:], None, None, table, inplace=True))(layers[1, 1])
    assert_same(layers[1, 1], expected)


@pytest.mark.compile
def test_the_compiler_may_not_write_to_two_inputs_that_share_a_storage(device):
    table = rotary.frequencies(8, device=device).table(4)
    heads, slots = torch.randn(1, 2, 8).to(device), torch.tensor([3], device=device)

    def store(*halves):
        cache = rotary.PagedCache(*halves)
        return fused_rope(heads, heads, heads, None, table, cache=cache, slots=slots)

    def rotate(q, k):
        rope(q, k, None, table, inplace=True)

    whole = torch.ones(2, 1, 4, 2, 8, device=device)
    for write, parts in ((store, whole.unbind()), (rotate, whole[0, 0, :1].chunk(2, dim=1))):
        with pytest.raises(RuntimeError, match="shares its storage with another input"):
            torch.compile(write, fullgraph=True, backend="aot_eager")(*parts)
    assert whole.eq(1).all()


def exported(module, inputs, dynamic_axes):
    sizes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in dynamic_axes]
    file = io.BytesIO()
    torch.export.save(torch.export.export(module, inputs, dynamic_shapes=sizes), file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


@pytest.mark.compile
def test_exported_programs_train_and_serve(device):
    module = Training(device)
    loaded = exported(module, training_inputs(device, 5, 9), [(0, 2), (0, 1), (0, 1)])
    inputs = training_inputs(device, 3, 20)
    assert_same(train(loaded, inputs), train(module, inputs))

    module = Serving(device)
    loaded = exported(copy.deepcopy(module), serving_inputs(device, 5), [(0,)] * 3)
    inputs = serving_inputs(device, 19)
    assert_same(serve(loaded, loaded, inputs), serve(module, module, inputs))
    with pytest.raises(RuntimeError, match="rope_in_place has no gradient"):
        loaded(inputs[0].requires_grad_() * 2, *inputs[1:])


def overwrite(static, inputs):
    for target, source in zip(static, inputs, strict=True):
        target.detach().copy_(source.detach())
    return inputs


@pytest.mark.graph
def test_a_replay_of_training_follows_new_positions(cuda):
    module, static = Training(cuda), training_inputs(cuda, 3, 20)
    graph, results = capture(lambda: train(module, static))
    inputs = overwrite(static, training_inputs(cuda, 3, 20))
    graph.replay()
    assert_same(results, train(module, inputs))


@pytest.mark.graph
def test_a_replay_of_serving_follows_new_slots_and_scales(cuda):
    module, static = Serving(cuda), serving_inputs(cuda, 19)
    graph, results = capture(lambda: serve(module, module, static))
    module.scale.mul_(3)
    twin = copy.deepcopy(module)
    inputs = overwrite(static, serving_inputs(cuda, 19))
    graph.replay()
    assert_same(results, serve(twin, twin, inputs))
