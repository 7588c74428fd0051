"""rowpool.transformers.patch: a patched model against its stock twin."""

import copy
import functools
import pickle
import subprocess
import sys

import pytest
import torch
import transformers
from transformers.models.llama import modeling_llama

import rowpool
from rowpool.transformers import patch
from transformers_support import (
    FAMILIES,
    LAYERS,
    ORIGINAL_LENGTH,
    PAD,
    SCALINGS,
    VOCABULARY,
    assert_close,
    assert_patched,
    assert_stock,
    logits_and_gradients,
    make_ids,
    make_model,
    make_twins,
)


def assert_agree(patched, stock, length=12):
    ids = make_ids(stock.device, length)
    assert_close(logits_and_gradients(patched, ids), logits_and_gradients(stock, ids))


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_agree(device, family, scaling):
    patched, stock = make_twins(device, family, scaling)
    for length in (ORIGINAL_LENGTH, 2 * ORIGINAL_LENGTH):
        assert_agree(patched, stock, length)


@pytest.mark.parametrize("scaling", ["dynamic", "longrope"])
def test_frequencies_follow_the_running_length(device, scaling):
    patched, stock = make_twins(device, scaling=scaling)
    for beyond in (0, 1, 9, 4, 0, -1, 0, 4, 20):
        assert_agree(patched, stock, ORIGINAL_LENGTH + beyond)


def test_dynamic_ntk_on_the_device_is_as_exact_as_the_builder(device):
    model = patch(make_model(device, scaling="dynamic"))
    _, found = model.model.rotary_emb(None, torch.tensor([[2**20]], device=device))
    built = rowpool.rotary.from_config(model.config, length=2**20 + 1, device=device)
    torch.testing.assert_close(found.turns.double(), built.turns.double(), rtol=1e-14, atol=2)


@pytest.mark.parametrize("scaling", ["dynamic", "longrope"])
def test_two_lengths_can_share_a_backward(device, scaling):
    batches, gradients = [make_ids(device, 5), make_ids(device, 20)], []
    for model in make_twins(device, scaling=scaling):
        sum(model(ids, labels=ids).loss for ids in batches).backward()
        gradients.append([weight.grad for weight in model.parameters()])
    assert_close(*gradients)


@pytest.mark.parametrize("family", FAMILIES)
def test_only_the_patched_model_calls_rowpool(device, family):
    patched, stock = make_twins(device, family)
    assert_patched(patched)
    assert_stock(stock)
    assert_stock(make_model(device, family))


@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "gpt_neox"])
@pytest.mark.parametrize(
    "head", ["", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]
)
def test_base_models_and_other_heads(device, family, head):
    patched, stock = make_twins(device, family, head=f"AutoModel{head}")
    ids = make_ids(device)
    assert_patched(patched)
    assert_close(patched(ids)[0], stock(ids)[0])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(("family", "scaling"), [("qwen3", "longrope"), ("gpt_neox", "dynamic")])
def test_a_left_padded_batch_generates_the_same(device, family, scaling, attention, cache):
    ids = make_ids(device, ORIGINAL_LENGTH - 2)
    mask = torch.ones_like(ids)
    ids[0, :3], mask[0, :3] = PAD, 0
    options = {"return_dict_in_generate": True, "output_logits": True, "disable_compile": True}
    ours, theirs = (
        model.generate(
            ids, attention_mask=mask, max_new_tokens=5, cache_implementation=cache, **options
        )
        for model in make_twins(device, family, scaling, attn_implementation=attention)
    )
    assert_close(ours.logits, theirs.logits)
    assert torch.equal(ours.sequences, theirs.sequences)


def test_each_sequence_has_its_own_positions(device):
    ids, positions = make_ids(device), torch.randint(30, (2, 12), device=device)
    inputs = {"position_ids": positions, "attention_mask": torch.ones_like(ids)}
    assert_close(*(logits_and_gradients(model, ids, **inputs) for model in make_twins(device)))


def test_weights_stay_tied_and_resizable(device):
    patched, stock = make_twins(device, tie_word_embeddings=True)
    assert_agree(patched, stock)
    patched.resize_token_embeddings(VOCABULARY + 8, mean_resizing=False)
    assert patched.lm_head.weight is patched.model.embed_tokens.weight
    assert_patched(patched)


def test_the_padding_row_is_not_trained(device):
    model = patch(make_model(device))
    torch.nn.init.normal_(model.model.embed_tokens.weight)
    logits_and_gradients(model, torch.tensor([[PAD, PAD + 1, 7]], device=device))
    trained = model.model.embed_tokens.weight.grad.any(1)
    assert trained[PAD : PAD + 2].tolist() == [False, True]


def test_a_saved_model_loads_as_a_stock_one(device, tmp_path):
    patched, stock = make_twins(device, scaling="longrope", tie_word_embeddings=True)
    assert list(patched.state_dict()) == list(stock.state_dict())
    patched.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    assert_stock(loaded)
    assert_agree(patch(loaded), stock)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_cast_keeps_the_exact_frequencies(device, dtype):
    patched, stock = make_twins("cpu", scaling="yarn")
    ids = make_ids(device)
    expected = stock.to(device)(ids).logits
    for model in (patched.to(device, dtype), patch(stock.to(dtype))):
        assert torch.equal(
            model.model.rotary_emb.turns,
            rowpool.rotary.from_config(stock.config, device=device).turns,
        )
        error = (model(ids).logits - expected).norm() / expected.norm()
        assert error < 8 * max(torch.finfo(dtype).eps, 1e-6)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_autocast(device, family):
    patched, stock = make_twins(device, family)
    ids = make_ids(device)
    with torch.autocast(device, torch.bfloat16):
        logits, _ = logits_and_gradients(patched, ids)
    expected = stock(ids).logits
    assert (logits - expected).norm() < 0.06 * expected.norm()


@pytest.mark.parametrize("scaling", ["dynamic", "longrope"])
def test_a_model_can_be_patched_before_it_has_memory(device, scaling):
    with torch.device("meta"):
        patched = patch(make_model("meta", scaling=scaling))
    stock = make_model(device, scaling=scaling)
    patched.to_empty(device=device).load_state_dict(stock.state_dict())
    assert_agree(patched, stock)


def test_a_model_patched_in_inference_mode_can_be_trained(device):
    stock = make_model(device, scaling="dynamic")
    patched = copy.deepcopy(stock)
    with torch.inference_mode():
        patch(patched)(make_ids(device))
    assert_agree(patched, stock)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_is_patched_and_has_its_own_weights(device, duplicate):
    patched, stock = make_twins(device)
    copied = duplicate(patched)
    for weight in patched.parameters():
        torch.nn.init.zeros_(weight)
    assert_patched(copied)
    assert_agree(copied, stock)


def test_patching_again_changes_only_what_is_new(device):
    patched, stock = make_twins(device)
    classes = [type(module) for module in patched.modules()]
    assert patch(patched) is patched
    patched.set_input_embeddings(copy.deepcopy(stock.get_input_embeddings()))
    assert [type(module) for module in patch(patched).modules()] == classes
    assert_agree(patched, stock)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(device, reentrant):
    patched, stock = make_twins(device, scaling="dynamic")
    patched.gradient_checkpointing_enable({"use_reentrant": reentrant})
    calls = []
    patched.model.layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
    assert_agree(patched.train(), stock)
    assert len(calls) == 2


def test_hooks_and_recorded_outputs_survive(device):
    model, ids, called = make_model(device, attn_implementation="eager"), make_ids(device), []
    expected = model(ids, output_attentions=True).attentions
    parts = [model.model.embed_tokens, model.model.rotary_emb, model.model.layers[1].self_attn]
    for part in parts:
        part.register_forward_hook(lambda module, *_: called.append(module))
    found = patch(model)(ids, output_attentions=True).attentions
    assert called == parts
    assert len(found) == LAYERS
    assert_close(found, expected)


def test_the_hooks_of_a_device_map_survive(device):
    model, called = make_model(device), set()

    def hooked(module, *arguments, **options):
        called.add(module)
        return module._old_forward(*arguments, **options)

    parts = {model.model.embed_tokens, model.model.rotary_emb, model.model.layers[1].self_attn}
    for part in parts:  # As Accelerate attaches them.
        part._old_forward, part.forward = part.forward, functools.partial(hooked, part)
    assert_patched(patch(model))
    assert called == parts


def assert_refused(model, message):
    before = [(type(module), list(module._buffers)) for module in model.modules()]
    with pytest.raises(
        NotImplementedError, match=f"cannot patch {type(model).__name__}: .*{message}"
    ):
        patch(model)
    assert [(type(module), list(module._buffers)) for module in model.modules()] == before


def test_an_unknown_model_is_refused_by_name():
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    config = transformers.CohereConfig(num_hidden_layers=1, **sizes)
    assert_refused(transformers.CohereForCausalLM(config), "CohereModel is not one of")
    namesake = type("LlamaModel", (transformers.LlamaModel,), {})
    assert_refused(namesake(make_model("cpu").config), "LlamaModel is not one of")
    assert_refused(torch.nn.Linear(1, 1), "Linear is not one of")
    with pytest.raises(TypeError, match="model is of type str"):
        patch("llama")


@pytest.mark.parametrize(
    ("path", "role"),
    [("embed_tokens", "embedding"), ("layers.1.self_attn", "attention"), ("rotary_emb", "rotary")],
)
def test_a_customized_part_is_refused(path, role):
    model = make_model("cpu")
    part = model.model.get_submodule(path)
    part.forward = functools.partial(part.forward)
    assert_refused(model, f"its {role} .*forward replaced")
    del part.forward
    part.__class__ = type("Custom", (type(part),), {})
    assert_refused(model, f"its {role} .*Custom")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_rounded_or_stretched_frequencies_are_accepted(scaling, dtype):
    model = make_model("cpu", scaling=scaling, rope_theta=1e8).to(dtype).float()
    model(make_ids("cpu", 3 * ORIGINAL_LENGTH))
    assert_patched(patch(model))


def test_frequencies_that_differ_from_the_config_are_refused():
    model = make_model("cpu")
    model.model.rotary_emb.inv_freq[-1] *= 1.001
    assert_refused(model, "does not rotate as its config says")
    model.config.rope_scaling["rope_type"] = "spiral"
    assert_refused(model, "rope_type is 'spiral'")


@pytest.mark.parametrize(
    ("owner", "name", "changed", "message"),
    [
        (modeling_llama.LlamaAttention, "forward", lambda _, x: x, "does not call apply_rotary"),
        (modeling_llama, "rotate_half", lambda x: x.flip(-1), "does not rotate as"),
        (modeling_llama, "apply_rotary_pos_emb", lambda x, _cos, _sin: x, "does not rotate as"),
        (modeling_llama.LlamaRotaryEmbedding, "forward", lambda *_: 1j, "does not rotate as"),
    ],
)
def test_a_release_of_another_shape_is_refused(monkeypatch, owner, name, changed, message):
    model = make_model("cpu")
    monkeypatch.setattr(owner, name, changed)
    assert_refused(model, message)


def test_rowpool_does_not_import_transformers():
    program = """
import sys, rowpool
rowpool.rotary.from_config({"head_dim": 8})
assert rowpool.transformers.patch and "transformers" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
