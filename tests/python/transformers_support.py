"""Small random models of each family, and their patched twins."""

import copy

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from rowpool.transformers import patch

LAYERS, VOCABULARY, PAD = 2, 50, 1
ORIGINAL_LENGTH = 8

_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
FAMILIES = {
    "llama": {},
    "mistral": {"head_dim": 8},
    "mixtral": {"head_dim": 8, "num_local_experts": 2},
    "qwen2": {},
    "qwen2_moe": {**_EXPERTS, "shared_expert_intermediate_size": 16},
    "qwen3": {"head_dim": 8},
    "qwen3_moe": {**_EXPERTS, "head_dim": 8},
    "gpt_neox": {"hidden_size": 64, "rotary_pct": 0.5},
}

_EXTENDED = {"factor": 4.0, "original_max_position_embeddings": ORIGINAL_LENGTH}
SCALINGS = {
    "default": {},
    "linear": {"factor": 4.0},
    "dynamic": {"factor": 4.0},
    "yarn": _EXTENDED,
    "llama3": {**_EXTENDED, "low_freq_factor": 0.5, "high_freq_factor": 4.0},
    "longrope": {**_EXTENDED, "short_factor": [1, 1.2, 1.5, 2], "long_factor": [1.5, 3, 5, 9]},
}


def make_model(device, family="llama", scaling="default", head="AutoModelForCausalLM", **options):
    fields = {
        "vocab_size": VOCABULARY,
        "pad_token_id": PAD,
        "bos_token_id": 0,
        "eos_token_id": None,
        "hidden_size": 32,
        "intermediate_size": 16,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.2,  # Large, so that attention depends on the angles.
        "max_position_embeddings": ORIGINAL_LENGTH * (1 if scaling == "dynamic" else 4),
        "rope_scaling": {"rope_type": scaling, **SCALINGS[scaling]},
    }
    if scaling == "longrope":  # Where transformers 4 reads it.
        fields["original_max_position_embeddings"] = ORIGINAL_LENGTH
    config = transformers.AutoConfig.for_model(family, **fields | FAMILIES[family] | options)
    return getattr(transformers, head).from_config(config).to(device).eval()


def make_twins(*arguments, **options):
    """A patched model and a stock one."""
    stock = make_model(*arguments, **options)
    return patch(copy.deepcopy(stock)), stock


def make_ids(device, length=12):
    return torch.randint(VOCABULARY, (2, length), device=device)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)


def logits_and_gradients(model, ids, **inputs):
    model.zero_grad()
    output = model(ids, labels=ids, use_cache=False, **inputs)
    output.loss.backward()
    return output.logits, [weight.grad for weight in model.parameters()]


class Operators(TorchDispatchMode):
    """Lists the operators that run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        self.names.append(operator._schema.name)
        return operator(*arguments, **options or {})


def operators_of(function, *arguments):
    with torch.no_grad(), Operators() as operators:
        function(*arguments)
    return operators.names


def assert_patched(model):
    names = operators_of(model, make_ids(model.device))
    assert (names.count("rowpool::embedding"), names.count("rowpool::rope")) == (1, LAYERS)
    assert not {"aten::embedding", "aten::cos", "aten::sin", "aten::neg"} & set(names)


def assert_stock(model):
    names = operators_of(model, make_ids(model.device))
    assert "aten::embedding" in names
    assert not [name for name in names if name.startswith("rowpool")]
