"""FlashInfer's and vLLM's RoPE entry points, against the formula in float64."""

import inspect
import itertools
import math
import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode

import rowpool
from rope_support import DTYPES, assert_rotated, exact, plain_radians, rotated
from rowpool.compat import flashinfer, vllm
from support import assert_same, need_caching_allocator

HEAD = 16
# Each is new to the process, so that its first call has to make the frequencies.
fresh_thetas = itertools.count(777.0)


def llama31_radians(rotary_dim, scale=8, theta=5e5, low=1, high=4, length=8192):
    plain = plain_radians(rotary_dim, theta)
    kept = ((length * plain / math.tau - low) / (high - low)).clamp(0, 1)
    return plain * (kept + (1 - kept) / scale)


def make_table(device, rotary_dim, rows=40):
    angles = torch.arange(rows)[:, None] * plain_radians(rotary_dim)
    return torch.cat([angles.cos(), angles.sin()], 1).to(device, torch.float32)


def make_packed(device, tokens=(7,), dtype=torch.float32):
    """A QKV of 3 + 2 + 2 heads, and its q and k."""
    packed = torch.randn(*tokens, 7, HEAD).to(device, dtype)
    return packed, packed[..., :3, :], packed[..., 3:5, :]


def assert_packed(packed, before, *how, **options):
    assert_rotated(packed[..., :5, :], rotated(before[..., :5, :], *how, **options))
    assert_same(packed[..., 5:, :], before[..., 5:, :])


def parameters(function):
    found = inspect.signature(function).parameters.values()
    assert {one.kind for one in found} == {inspect.Parameter.POSITIONAL_OR_KEYWORD}
    return " ".join(p.name if p.default is p.empty else f"{p.name}={p.default}" for p in found)


def test_signatures_are_the_peers():
    plain = "rotary_dim=None interleave=False rope_scale=1 rope_theta=10000.0"
    llama = (
        "rotary_dim=None interleave=False rope_scale=8 rope_theta=500000.0 "
        "low_freq_factor=1 high_freq_factor=4 old_context_len=8192"
    )
    by_table = "positions query key head_size cos_sin_cache is_neox"
    expected = {
        "apply_rope": f"q k indptr offsets {plain}",
        "apply_rope_pos_ids": f"q k pos_ids {plain}",
        "apply_llama31_rope": f"q k indptr offsets {llama}",
        "apply_llama31_rope_pos_ids": f"q k pos_ids {llama}",
        "apply_rope_with_cos_sin_cache": f"{by_table}=True",
    }
    expected |= {f"{name}_inplace": text for name, text in expected.items()}
    assert {name: parameters(getattr(flashinfer, name)) for name in flashinfer.__all__} == expected
    assert parameters(vllm.rotary_embedding) == f"{by_table} rope_dim_offset=0 inverse=False"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "frequencies"),
    [
        ("apply_rope", (), plain_radians(HEAD)),
        ("apply_rope", (12, True, 2.5, 300), plain_radians(12, 300) / 2.5),
        ("apply_rope", (None, False, 0.5), plain_radians(HEAD) * 2),
        ("apply_llama31_rope", (), llama31_radians(HEAD)),
        (
            "apply_llama31_rope",
            (12, True, 3, 900, 2, 9, 256.0),
            llama31_radians(12, 3, 900, 2, 9, 256),
        ),
    ],
)
def test_theta_functions_and_their_twins(device, dtype, ragged, name, options, frequencies):
    positions = torch.tensor([5, 6, 7, 1_000_000, 1_000_001, 1_000_002, 1_000_003], device=device)
    indptr = torch.tensor([0, 3, 3, 7], dtype=torch.int32, device=device)
    where = (indptr, positions[[0, 1, 3]].int()) if ragged else (positions,)
    name += "" if ragged else "_pos_ids"
    packed, q, k = make_packed(device, dtype=dtype)
    before = packed.clone()
    results = getattr(flashinfer, name)(q, k, *where, *options)
    assert_same(packed, before)
    assert getattr(flashinfer, f"{name}_inplace")(q, k, *where, *options) is None
    assert_packed(packed, before, positions, frequencies, interleaved=options[1:2] == (True,))
    assert_same(results, (q, k))


def test_tokens_past_the_last_sequence_pass_through(device):
    _, q, k = make_packed(device)
    indptr, offsets = torch.tensor([0, 4], device=device), torch.tensor([9], device=device)
    results = flashinfer.apply_rope(q, k, indptr, offsets)
    assert_rotated(results[1][:4], rotated(k[:4], torch.arange(9, 13), plain_radians(HEAD)))
    assert_same([one[4:] for one in results], [q[4:], k[4:]])


@pytest.mark.parametrize("tokens", [0, 1, 7])
@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize("flat", [True, False])
def test_the_table_function_and_its_twin(device, tokens, is_neox, flat):
    packed, *heads = make_packed(device, (tokens,), torch.bfloat16)
    query, key = (one.flatten(1) if flat else one for one in heads)
    before, positions = packed.clone(), torch.randint(40, (tokens,), device=device)
    arguments = (positions, query, key, HEAD, make_table(device, 8), is_neox)
    results = flashinfer.apply_rope_with_cos_sin_cache(*arguments)
    assert_same(packed, before)
    assert flashinfer.apply_rope_with_cos_sin_cache_inplace(*arguments) is None
    assert_packed(packed, before, positions, plain_radians(8), interleaved=not is_neox)
    assert_same(results, (query, key))


@pytest.mark.parametrize("tokens", [(0,), (7,), (2, 3), (1, 1)])
@pytest.mark.parametrize("flat", ["", "q", "qk"])
@pytest.mark.parametrize(
    ("is_neox", "offset", "inverse"), [(True, 0, False), (False, 3, False), (True, 6, True)]
)
def test_rotary_embedding(device, tokens, flat, is_neox, offset, inverse):
    packed, q, k = make_packed(device, tokens, torch.float16)
    query, key = q.flatten(-2) if "q" in flat else q, k.flatten(-2) if "k" in flat else k
    before, positions = packed.clone(), torch.randint(40, tokens, device=device)
    table = make_table(device, 10)
    assert (
        vllm.rotary_embedding(positions, query, key, HEAD, table, is_neox, offset, inverse) is None
    )
    frequencies = -plain_radians(10) if inverse else plain_radians(10)
    assert_packed(packed, before, positions, frequencies, interleaved=not is_neox, offset=offset)


def test_rotary_embedding_without_a_key_and_with_a_table_of_the_datas_type(device):
    query = torch.tensor([[1, 0, 0, 1]], dtype=torch.bfloat16, device=device)
    table = torch.tensor([[1, 0], [0.5, 0.25]], dtype=torch.bfloat16, device=device)
    vllm.rotary_embedding(torch.tensor([1], device=device), query, None, 2, table, True)
    assert query.tolist() == [[0.5, 0.25, -0.25, 0.5]]


def test_a_key_keeps_its_own_strides(device):
    """vLLM's kernel gives the key the query's head stride, and has no batch stride."""
    query = torch.randn(2, 3, 4, 2 * HEAD, device=device)[..., HEAD:]
    key = torch.randn(2, 2, 5, HEAD, device=device).transpose(1, 2)[:, :3]
    positions = torch.randint(40, (2, 3), device=device)
    expected = [rotated(one, positions, plain_radians(HEAD)) for one in (query, key)]
    vllm.rotary_embedding(positions, query, key, HEAD, make_table(device, HEAD), True)
    assert_rotated(query, expected[0])
    assert_rotated(key, expected[1])


@pytest.mark.parametrize("route", ["slice", "offset", "flashinfer table", "flashinfer theta"])
def test_a_slice_of_each_head_is_not_taken_for_contiguous(device, route):
    """https://github.com/vllm-project/vllm/pull/17091"""
    rows = [[9, 9, 1, 2], [9, 9, 3, 4], [9, 9, 5, 6], [9, 9, 7, 8]]
    buffers = torch.tensor([rows, rows], dtype=torch.float32, device=device).view(2, 2, 2, 4)
    positions, table = torch.tensor([1, 2], device=device), make_table(device, 2)
    q, k = buffers[..., 2:]
    if route == "slice":
        vllm.rotary_embedding(positions, q, k, 2, table, True)
    elif route == "offset":
        vllm.rotary_embedding(positions, *buffers, 4, table, True, rope_dim_offset=2)
    elif route == "flashinfer table":
        flashinfer.apply_rope_with_cos_sin_cache_inplace(positions, q, k, 2, table)
    else:
        flashinfer.apply_rope_pos_ids_inplace(q, k, positions)
    right = [-1.142640, 1.922076, -1.744977, 4.685622, -7.536519, 2.049606, -10.187407, 3.035907]
    assert buffers[..., 2:].flatten().tolist() == pytest.approx(2 * right, abs=1e-5)
    assert (buffers[..., :2] == 9).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"query": torch.zeros(3, 20)}, ValueError, r"query has shape \[3, 20\].*heads \* 8"),
        ({"key": torch.zeros(3, 1, 16)}, ValueError, r"key has shape \[3, 1, 16\]"),
        ({"key": [1.0]}, TypeError, "key is of type list"),
        ({"positions": None}, TypeError, "positions is of type NoneType"),
        ({"positions": torch.tensor(0)}, ValueError, r"positions has shape \[\]"),
        ({"positions": torch.tensor([0, 1])}, ValueError, "positions"),
        ({"positions": torch.tensor([0, 1, 40])}, IndexError, "40"),
        ({"head_size": 0}, ValueError, "head_size is 0"),
        ({"rope_dim_offset": 1}, ValueError, "offset is 1"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(change, error, message):
    query = torch.ones(3, 16)
    usual = {"positions": torch.arange(3), "query": query, "key": None, "head_size": 8}
    with pytest.raises(error, match=message):
        vllm.rotary_embedding(**usual | change, cos_sin_cache=make_table("cpu", 8), is_neox=True)
    assert (query == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rotary_dim": 7}, "rotary_dim is 7"),
        ({"rotary_dim": 18}, "rotary_dim is 18"),
        ({"rope_theta": -1}, "theta is -1"),
        ({"rope_scale": 0}, "factor is 0"),
    ],
)
def test_a_bad_rule_is_named(options, message):
    _, q, k = make_packed("cpu")
    with pytest.raises(ValueError, match=message):
        flashinfer.apply_rope_pos_ids(q, k, torch.arange(7), **options)


def test_frequencies_are_made_once_for_each_rule(device, monkeypatch):
    made, make = [], rowpool.rotary.frequencies

    def note_and_make(rotary_dim, theta, *arguments, **options):
        made.append(theta)
        return make(rotary_dim, theta, *arguments, **options)

    monkeypatch.setattr(rowpool.rotary, "frequencies", note_and_make)
    _, q, k = make_packed(device)
    thetas = [next(fresh_thetas), next(fresh_thetas)]
    for theta in thetas * 2:
        flashinfer.apply_rope_pos_ids(q, k, torch.arange(7, device=device), rope_theta=theta)
    assert made == thetas


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, lambda: FakeTensorMode(allow_non_fake_inputs=True)]
)
def test_the_first_calls_mode_does_not_reach_later_calls(device, mode):
    _, q, k = make_packed(device)
    theta, positions = next(fresh_thetas), torch.arange(7, device=device)
    with mode():
        flashinfer.apply_rope_pos_ids(q, k, positions, rope_theta=theta)
    q = q.clone().requires_grad_()
    result, _ = flashinfer.apply_rope_pos_ids(q, k, positions, rope_theta=theta)
    assert_rotated(result, rotated(q, positions, plain_radians(HEAD, theta)))
    assert_rotated(torch.autograd.grad(result, q, result)[0], exact(q))


@pytest.mark.compile
@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", None), ("aot_eager", True)])
def test_one_compiled_graph_holds_several_rules_and_follows_theta(device, backend, dynamic):
    def layers(packed, positions, indptr, table, theta):
        q, k = packed[:, :3], packed[:, 3:5]
        flashinfer.apply_rope_pos_ids_inplace(q, k, positions, rope_theta=theta)
        flashinfer.apply_llama31_rope_inplace(q, k, indptr, positions[:1], 8, rope_theta=theta)
        vllm.rotary_embedding(positions, q.flatten(1), k, HEAD, table, False, 2, True)
        q, k = flashinfer.apply_rope_pos_ids(q, k, positions, rope_theta=theta)
        return flashinfer.apply_rope_with_cos_sin_cache(positions, q, k.flatten(1), HEAD, table)

    compiled = torch.compile(layers, fullgraph=True, backend=backend, dynamic=dynamic)
    first, second, table = next(fresh_thetas), next(fresh_thetas), make_table(device, 8)
    for tokens, theta in [(7, first), (9, second), (11, first)]:
        packed, *_ = make_packed(device, (tokens,))
        twin, positions = packed.clone(), torch.randint(40, (tokens,), device=device)
        others = (positions, torch.tensor([0, tokens], device=device), table, theta)
        assert_same(compiled(packed, *others), layers(twin, *others))
        assert_same(packed, twin)


@pytest.mark.compile
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_its_frequencies(device, strict):
    theta = next(fresh_thetas)

    class Layer(torch.nn.Module):
        def forward(self, q, k, positions):
            return flashinfer.apply_rope_pos_ids(q, k, positions, rope_theta=theta)

    inputs = (*(one.clone() for one in make_packed(device)[1:]), torch.arange(7, device=device))
    program = torch.export.export(Layer(), inputs, strict=strict)
    assert_same(program.module()(*inputs), Layer()(*inputs))


@pytest.mark.graph
def test_a_first_call_may_be_captured_and_its_frequencies_outlive_all_others(cuda):
    need_caching_allocator(cuda)
    packed, q, k = make_packed(cuda)
    theta, positions = next(fresh_thetas), torch.arange(7, device=cuda)
    flashinfer.apply_rope_pos_ids(q, k, positions)  # Loads the kernel.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        flashinfer.apply_rope_pos_ids_inplace(q, k, positions, rope_theta=theta)
    before_any_replay, _ = flashinfer.apply_rope_pos_ids(q, k, positions, rope_theta=theta)
    assert_rotated(before_any_replay, rotated(q, positions, plain_radians(HEAD, theta)))
    for other in itertools.islice(fresh_thetas, 300):
        flashinfer.apply_rope_pos_ids(q, k, positions, rope_theta=other)
    torch.cuda.empty_cache()
    for _ in range(2):
        before = packed.clone()
        positions.random_(10**6)
        graph.replay()
        assert_packed(packed, before, positions, plain_radians(HEAD, theta))


def test_eager_calls_do_not_load_the_peers_or_the_compiler():
    script = (
        "import sys, torch, rowpool\n"
        "q = torch.ones(1, 1, 2)\n"
        "rowpool.compat.flashinfer.apply_rope_pos_ids(q, q, torch.tensor([1]))\n"
        "assert not {'flashinfer', 'vllm', 'torch._dynamo'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
