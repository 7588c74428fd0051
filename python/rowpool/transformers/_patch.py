"""Finds a model's parts, and changes their classes in place, which keeps their hooks and ties."""

import sys
from types import MethodType
from typing import Any, NamedTuple, TypeVar

import torch
from torch.nn import Module

from rowpool._faults import FaultRecord
from rowpool.nn import Embedding
from rowpool.rotary._config import Rule, read_rule
from rowpool.transformers._angles import Angles
from rowpool.transformers._attention import STOCK_ROTATION, PatchedAttention, patched_class
from rowpool.transformers._probe import check_rotation

Model = TypeVar("Model", bound=Module)


class _Family(NamedTuple):
    folder: str  # In transformers.models.
    attention: str = "self_attn"


_FAMILIES = {
    "GPTNeoXModel": _Family("gpt_neox", "attention"),
    "LlamaModel": _Family("llama"),
    "MistralModel": _Family("mistral"),
    "MixtralModel": _Family("mixtral"),
    "Qwen2Model": _Family("qwen2"),
    "Qwen2MoeModel": _Family("qwen2_moe"),
    "Qwen3Model": _Family("qwen3"),
    "Qwen3MoeModel": _Family("qwen3_moe"),
}

# Accelerate's hooks replace a module's forward, and keep the one that they call here.
_HOOKED_FORWARD = "_old_forward"


def _full_name(module: object) -> str:
    return f"{type(module).__module__}.{type(module).__qualname__}"


def _family_of(base: Any) -> _Family:
    family = _FAMILIES.get(type(base).__name__)
    if family is None or type(base).__module__ != (
        f"transformers.models.{family.folder}.modeling_{family.folder}"
    ):
        raise NotImplementedError(
            f"{_full_name(base)} is not one of transformers' {', '.join(_FAMILIES)}"
        )
    return family


def _own_forwards(module: Module) -> list[str]:
    """The instance's attributes that hold its class's forward."""
    stock = MethodType(type(module).forward, module)
    return [name for name in ("forward", _HOOKED_FORWARD) if vars(module).get(name) == stock]


def _check_stock(module: Module, role: str, is_stock_class: bool) -> None:
    if not is_stock_class:
        raise NotImplementedError(f"its {role} is a {_full_name(module)}")
    if "forward" in vars(module) and not _own_forwards(module):
        raise NotImplementedError(f"its {role} has had its forward replaced")


def _plan(base: Any) -> tuple[dict[Module, type], Rule | None]:
    """The new class of each part that is still stock, and the rule if the rotary module is."""
    family, source = _family_of(base), type(base).__module__
    classes: dict[Module, type] = {}
    embedding = base.get_input_embeddings()
    if not isinstance(embedding, Embedding):
        _check_stock(embedding, "embedding", type(embedding) is torch.nn.Embedding)
        classes[embedding] = Embedding
    for layer in base.layers:
        attention = getattr(layer, family.attention)
        if not isinstance(attention, PatchedAttention):
            _check_stock(attention, "attention", type(attention).__module__ == source)
            classes[attention] = patched_class(type(attention))
    rotary = base.rotary_emb
    if isinstance(rotary, Angles):
        return classes, None
    _check_stock(rotary, "rotary module", type(rotary).__module__ == source)
    rule = read_rule(rotary.config)
    check_rotation(rotary, getattr(sys.modules[source], STOCK_ROTATION), rule)
    return classes | {rotary: Angles}, rule


def _become(module: Module, new_class: type) -> None:
    own_forwards = _own_forwards(module)
    module.__class__ = new_class
    for name in own_forwards:
        setattr(module, name, MethodType(type(module).forward, module))
    if isinstance(module, Embedding):
        module._faults = FaultRecord(raises=True)


def patch(model: Model) -> Model:
    """Makes this one model use Rowpool's embedding and RoPE, and returns it.

    `model` is a Llama, Qwen2, Qwen3, Mistral, Mixtral or GPT-NeoX model of `transformers`, with any
    head. Anything else raises NotImplementedError, and is left as it was.
    """
    if not isinstance(model, Module):
        raise TypeError(f"model is of type {type(model).__name__}; it must be a torch.nn.Module")
    base: Any = getattr(model, "base_model", model)
    try:
        classes, rule = _plan(base)
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        raise NotImplementedError(f"cannot patch {type(model).__name__}: {error}") from error
    for module, new_class in classes.items():
        _become(module, new_class)
    if rule is not None:
        base.rotary_emb.follow(rule, base.rotary_emb.inv_freq.device)
    return model
