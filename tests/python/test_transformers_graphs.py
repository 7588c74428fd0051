"""A patched model under torch.compile, and in a CUDA graph."""

import inspect

import pytest
import torch
import transformers

from support import capture
from transformers_support import (
    LAYERS,
    ORIGINAL_LENGTH,
    assert_close,
    logits_and_gradients,
    make_ids,
    make_twins,
    operators_of,
)

CASES = [("llama", "llama3"), ("qwen3", "longrope"), ("gpt_neox", "dynamic")]
CAPACITY = ORIGINAL_LENGTH + 4

# These wait for the device, or copy a Python value to it.
HOST_TRANSFERS = {
    f"aten::{name}"
    for name in ("_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal", "lift_fresh")
}


class Decoder:
    """Decodes a token at a time, from buffers whose addresses never change."""

    def __init__(self, model):
        self.model = model
        self.cache = transformers.StaticCache(config=model.config, max_cache_len=CAPACITY)
        self.ids = torch.zeros(2, 1, dtype=torch.int64, device=model.device)
        self.position = torch.zeros(1, 1, dtype=torch.int64, device=model.device)
        self.slots = torch.arange(CAPACITY, device=model.device)
        names = inspect.signature(model.forward).parameters
        self.inputs = {"cache" if "cache" in names else "past_key_values": self.cache}
        if "cache_position" in names:
            self.inputs["cache_position"] = self.position[0]

    @torch.no_grad()
    def step(self):
        mask = (self.slots <= self.position).expand(2, 1, 1, CAPACITY)
        inputs = {"position_ids": self.position, "attention_mask": mask, **self.inputs}
        return self.model(self.ids, **inputs).logits

    def decode(self, ids, step):
        logits = []
        for position in range(CAPACITY):
            self.ids.copy_(ids[:, position, None])
            self.position.fill_(position)
            logits.append(step().clone())
        return logits


@pytest.mark.parametrize(("family", "scaling"), CASES)
def test_a_decode_step_makes_no_host_transfer(device, family, scaling):
    patched, stock = (Decoder(model) for model in make_twins(device, family, scaling))
    patched.step()  # The cache allocates itself.
    names = operators_of(patched.step)
    assert names.count("rowpool::rope") == LAYERS
    assert not HOST_TRANSFERS & set(names)
    if scaling == "dynamic":  # The check can fail: the stock model reads the length back.
        stock.step()
        assert HOST_TRANSFERS & set(operators_of(stock.step))


@pytest.mark.graph
@pytest.mark.parametrize(("family", "scaling"), CASES)
def test_a_decode_step_replays_in_a_cuda_graph(cuda, family, scaling):
    patched, stock = (Decoder(model) for model in make_twins(cuda, family, scaling))
    graph, logits = capture(patched.step)
    patched.cache.reset()  # The warm-up wrote a token.

    def replay():
        graph.replay()
        return logits

    ids = make_ids(cuda, CAPACITY)
    assert_close(patched.decode(ids, replay), stock.decode(ids, stock.step))


@pytest.mark.compile
@pytest.mark.parametrize(("family", "scaling"), CASES[1:])
def test_one_compiled_decode_step_serves_every_position(device, family, scaling):
    patched, stock = (Decoder(model) for model in make_twins(device, family, scaling))
    patched.step()
    patched.cache.reset()
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph.code)
        return graph

    ids, step = (
        make_ids(device, CAPACITY),
        torch.compile(patched.step, fullgraph=True, backend=backend),
    )
    assert_close(patched.decode(ids, step), stock.decode(ids, stock.step))
    assert [code.count("torch.ops.rowpool.rope") for code in graphs] == [LAYERS]


@pytest.mark.compile
def test_a_compiled_model_trains(device):
    patched, stock = make_twins(device, scaling="dynamic", num_hidden_layers=1)
    compiled, ids = torch.compile(patched, fullgraph=True, backend="aot_eager"), make_ids(device)
    assert_close(logits_and_gradients(compiled, ids), logits_and_gradients(stock, ids))


@pytest.mark.compile
def test_twins_whose_attention_is_compiled_do_not_share_graphs(device):
    twins, graphs = make_twins(device, num_hidden_layers=1), []

    def backend(graph, _inputs):
        graphs.append(graph.code)
        return graph

    ids = make_ids(device)
    for model in twins:
        model.model.layers[0].self_attn.compile(fullgraph=True, backend=backend)
    assert_close(*(model(ids, use_cache=False).logits for model in twins))
    assert ["rowpool" in code for code in graphs] == [True, False]
