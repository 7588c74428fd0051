"""rowpool.rotary.from_config, against the frequencies that transformers computes."""

import copy
import importlib
import json
import math

import pytest
import torch
import transformers

from rowpool import rotary

SIZES = {"hidden_size": 256, "num_attention_heads": 4, "max_position_embeddings": 4096}
ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 1024}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 2.0, "high_freq_factor": 5.0}
LISTS = {
    "short_factor": [1 + pair / 50 for pair in range(32)],
    "long_factor": [1.5 + pair for pair in range(32)],
}
LONGROPE = {"rope_type": "longrope", ORIGINAL: 1024, **LISTS}
DEEPSEEK = {"type": "yarn", "factor": 40, ORIGINAL: 512, "beta_fast": 32, "beta_slow": 1}

# Each is a model type and the fields of a config.json.
FILES = {
    "no fields": ("llama", {}),
    "nulls": ("llama", {"rope_scaling": None, "head_dim": None, "rope_theta": 5e5}),
    "head_dim": ("qwen3", {"head_dim": 128, "rope_theta": 1_000_000}),
    "rope_parameters": ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 77.0}}),
    "inner theta wins": ("llama", {"rope_theta": 5.0, "rope_parameters": {"rope_theta": 77.0}}),
    "type": ("llama", {"rope_scaling": {"type": "linear", "factor": 2.5}}),
    "rope_type wins": ("llama", {"rope_scaling": {"type": "linear", **YARN}}),
    "rope_scaling wins": ("llama", {"rope_scaling": YARN, "rope_parameters": {"type": "default"}}),
    "dynamic": ("llama", {"rope_scaling": {"type": "dynamic", "factor": 3.0}}),
    "dynamic, original": ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2, ORIGINAL: 9}}),
    "llama3": ("llama", {"rope_theta": 5e5, "rope_scaling": {**LLAMA3, ORIGINAL: 512}}),
    "llama3, outer length": ("llama", {"rope_scaling": LLAMA3, ORIGINAL: 512}),
    "yarn": ("qwen2", {"rope_theta": 1e6, "rope_scaling": YARN}),
    "yarn, no length": ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 4.0}}),
    "yarn, both lengths": ("llama", {"rope_scaling": YARN, ORIGINAL: 256}),
    "yarn, null factor": ("llama", {"rope_scaling": {**YARN, "factor": None, ORIGINAL: 512}}),
    "yarn, nulls": ("llama", {"rope_scaling": YARN | {"beta_fast": None, "mscale": None}}),
    "betas": ("llama", {"rope_scaling": {**YARN, "beta_fast": 16, "beta_slow": 2}}),
    "truncate": ("llama", {"rope_scaling": {**YARN, "truncate": False}}),
    "attention_factor": ("llama", {"rope_scaling": {**YARN, "attention_factor": 0.8}}),
    "mscale alone": ("llama", {"rope_scaling": {**YARN, "mscale": 0.7}}),
    "mscales": (
        "deepseek_v3",
        {"qk_rope_head_dim": 32, "rope_theta": 1e4}
        | {"rope_scaling": {**DEEPSEEK, "mscale": 1.0, "mscale_all_dim": 0.707}},
    ),
    "longrope": ("llama", {"rope_scaling": {**LONGROPE, "factor": 16.0}}),
    "longrope, amplitude": ("llama", {"rope_scaling": {**LONGROPE, "attention_factor": 1.5}}),
    "su": ("phi3", {"rope_theta": 1e4, "rope_scaling": {"type": "su", **LISTS}, ORIGINAL: 512}),
    "kv_channels": ("jetmoe", {"kv_channels": 48, "rope_theta": 1e4}),
    "attention_head_dim": (
        "zamba2",
        {"attention_head_dim": 128, "kv_channels": 64, "rope_theta": 1e4},
    ),
    "rotary_pct": ("gpt_neox", {"rotary_pct": 0.5, "rotary_emb_base": 500}),
    "neox's default": ("gpt_neox", {}),
    "partial, outer": ("phi", {"partial_rotary_factor": 0.41, "rope_theta": 1e4}),
    "partial, inner": ("gpt_neox", {"rope_parameters": {**YARN, "partial_rotary_factor": 0.75}}),
}


def stock_module(config):
    kind = config.model_type
    source = importlib.import_module(f"transformers.models.{kind}.modeling_{kind}")
    return getattr(source, type(config).__name__.replace("Config", "RotaryEmbedding"))(config)


def assert_agrees(found, module):
    radians = found.turns.cpu().double() * (2 * math.pi / 2**64)
    torch.testing.assert_close(radians, module.inv_freq.double(), rtol=3e-6, atol=0)
    assert found.amplitude == pytest.approx(module.attention_scaling, rel=1e-12)


def assert_same(found, expected):
    assert torch.equal(found.turns, expected.turns)
    assert found.amplitude == expected.amplitude


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_config_gives_the_stock_frequencies(name):
    kind, fields = FILES[name]
    file = {"model_type": kind, **SIZES, **fields}
    untouched = copy.deepcopy(file)
    config = transformers.AutoConfig.for_model(**copy.deepcopy(file))
    forms, module = (file, config, json.loads(config.to_json_string())), stock_module(config)
    for length in (None, 512, 513, 1024, 1025, 4096, 4097, 10_000):
        if length is not None:
            module(torch.zeros(1), torch.tensor([[length - 1]]))
        for form in forms:
            assert_agrees(rotary.from_config(form, length=length), module)
    assert file == untouched


def test_the_turns_go_to_the_device(device):
    assert rotary.from_config(SIZES, device=device).turns.device.type == device


def test_a_multimodal_config_gives_its_text_models_frequencies():
    sections = {"type": "mrope", "mrope_section": [8, 12, 12]}
    text = {**SIZES, "rope_theta": 1e6, "rope_scaling": sections}
    nested = {"hidden_size": 8, "text_config": text, "vision_config": {"rope_theta": 3.0}}
    for config in (text, nested, transformers.Qwen2VLConfig(text_config=copy.deepcopy(text))):
        assert_same(rotary.from_config(config), rotary.frequencies(64, 1e6))


def test_sizes_may_be_written_as_floats():
    config = SIZES | {"rope_scaling": YARN}
    floats = {name: float(size) for name, size in SIZES.items()}
    edited = floats | {"rope_scaling": YARN | {ORIGINAL: 1024.0}}
    assert_same(rotary.from_config(edited), rotary.from_config(config))


def test_stablelm_names_its_share_of_a_head():
    assert_same(rotary.from_config(SIZES | {"rope_pct": 0.25}), rotary.frequencies(16))


def test_gptj_names_its_rotary_dim():
    assert_same(rotary.from_config(transformers.GPTJConfig(rotary_dim=24)), rotary.frequencies(24))


@pytest.mark.parametrize(
    ("sliding", "used"),
    [({"rope_theta": 50.0}, None), (None, None), ({"rope_theta": 9.0}, ["full"])],
    ids=["equal", "without RoPE", "unused"],
)
def test_types_of_layer_that_leave_one_rule_are_resolved(sliding, used):
    parameters = {"full": {"rope_theta": 50.0, "rope_type": "default"}, "sliding": sliding}
    config = {**SIZES, "rope_parameters": parameters, "layer_types": used}
    assert_same(rotary.from_config(config), rotary.frequencies(64, 50.0))


def test_one_type_of_layer_can_be_chosen():
    config = transformers.Gemma3TextConfig()
    with pytest.raises(ValueError, match=r"differs between .*sliding_attention"):
        rotary.from_config(config)
    chosen = config.to_dict() | {"rope_parameters": config.rope_parameters["full_attention"]}
    assert_same(rotary.from_config(chosen), rotary.frequencies(256, 1e6))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rope_scaling": {"type": "proportional"}}, "rope_type is 'proportional'"),
        ({"rope_scaling": {"type": "linear"}}, "no factor"),
        ({"rope_scaling": {"type": "linear", "factor": -2}}, "factor is -2"),
        ({"rope_scaling": {"type": "dynamic", "factor": 1, "alpha": 1000}}, "alpha is 1000"),
        ({"rope_scaling": {**LONGROPE, "long_mscale": 1.2}}, "long_mscale is 1.2"),
        ({"rope_scaling": {**LONGROPE, "short_factor": None}}, "no short_factor"),
        ({"rope_scaling": {**LONGROPE, "long_factor": [1.0]}}, "long_factor"),
        ({"rope_local_base_freq": 1e4}, "rope_local_base_freq"),
        ({"hidden_size": None}, "no hidden_size"),
        ({"model_type": "bert"}, "no rope_theta"),
        ({"model_type": "mixtral"}, "no rope_theta"),
        ({"head_dim": 7}, "rotary_dim is 7"),
        ({"head_dim": 128.5}, "head_dim is 128.5; it must be a whole number"),
        ({"hidden_size": "4096"}, "hidden_size is '4096'"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"partial_rotary_factor": "0.5"}, "partial_rotary_factor is '0.5'"),
        ({"partial_rotary_factor": 50}, "partial_rotary_factor is 50; it must be above 0 and at"),
        ({"rope_theta": True}, "rope_theta is True; it must be a number"),
        ({"rope_scaling": YARN | {"mscale": "1"}}, "mscale is '1'"),
        ({"rope_scaling": YARN | {"truncate": "false"}}, "truncate is 'false'"),
        ({"rope_scaling": YARN | {"factor": None, ORIGINAL: 0}}, f"{ORIGINAL} is 0"),
        ({"rope_scaling": LONGROPE | {"short_factor": 1}}, "short_factor is 1; it must be a list"),
        ({"rope_scaling": {"type": ["yarn"]}}, r"type is \['yarn'\]"),
        ({"rope_scaling": {"factor": 4}}, "no rope_type"),
        ({"rope_scaling": YARN, "rope_parameters": {"rope_theta": 1e6}}, "replaces its rope_param"),
        ({"model_type": "falcon", "alibi": True}, "sets alibi"),
        (
            {"model_type": "olmo3", "rope_scaling": YARN, "layer_types": ["sliding_attention"]},
            "for full_attention layers only",
        ),
    ],
)
def test_what_cannot_be_mapped_is_named(fields, message):
    with pytest.raises(ValueError, match=message):
        rotary.from_config(SIZES | fields)


def test_fields_of_single_layers_are_refused_only_if_they_matter():
    harmless = transformers.LlamaConfig(per_layer_config={1: {"intermediate_size": 8}})
    for config in (harmless, harmless.to_dict()):
        assert_same(rotary.from_config(config), rotary.frequencies(128))
    for config in (transformers.Gemma4TextConfig(), transformers.Gemma4TextConfig().to_dict()):
        with pytest.raises(ValueError, match="head_dim in per_layer_config"):
            rotary.from_config(config)


def test_wrong_types_are_named():
    with pytest.raises(TypeError, match="config is of type str"):
        rotary.from_config("config.json")
    with pytest.raises(TypeError, match="parameters are 'yarn'"):
        rotary.from_config(SIZES | {"rope_scaling": "yarn"})
