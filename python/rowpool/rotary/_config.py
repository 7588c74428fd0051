"""Reads the RoPE fields of a Hugging Face config, in each spelling that they have had."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rowpool._checks import Device
from rowpool.rotary._config_fields import (
    HEAD_DIMS,
    ORIGINAL_LENGTH,
    ROTARY_DIMS,
    SHARES,
    THETAS,
    Fields,
)
from rowpool.rotary._frequencies import Frequencies, frequencies
from rowpool.rotary._scaling import DynamicNtk, Linear, Llama3, LongRope, Scaling, Yarn

# Other models have other defaults, or no RoPE at all.
_USUAL_THETA = 10_000.0
_HAVE_USUAL_THETA = (None, "codegen", "falcon", "gpt_neox", "gptj", "llama", "mistral", "qwen2")

# Older configs give some layers their own theta by these.
_LAYER_THETAS = ("global_rope_theta", "local_rope_theta", "rope_local_base_freq")
# In these, an older config's rope_scaling leaves the sliding layers alone.
_SCALE_FULL_ATTENTION_ONLY = ("olmo3",)
# Newer ones list what each layer overrides. These are the fields that would matter.
_READ_FIELDS = re.compile(r"rope|rotary|^head_dim|^hidden_size$|^num_attention_heads|position_emb")
# These change the frequencies or the amplitude, by rules of single models.
_UNSUPPORTED_PARAMETERS = ("alpha", "long_mscale", "short_mscale")


class Rule(NamedTuple):
    """The first arguments of `frequencies`."""

    rotary_dim: int
    theta: float
    scaling: Scaling | None


def _original_length(config: Any, parameters: Mapping[str, Any]) -> Any:
    given = Fields(config, parameters).get(ORIGINAL_LENGTH)
    return Fields(config).need("max_position_embeddings") if given is None else given


def _factor(config: Any, parameters: Mapping[str, Any]) -> Any:
    if (given := Fields(parameters).get("factor")) is not None:
        return given
    return Fields(config).need("max_position_embeddings") / _original_length(config, parameters)


def _linear(_config: Any, parameters: Mapping[str, Any]) -> Scaling:
    return Linear(Fields(parameters).need("factor"))


def _dynamic(config: Any, parameters: Mapping[str, Any]) -> Scaling:
    length = Fields(config).need("max_position_embeddings")  # This rule does not extend it.
    return DynamicNtk(Fields(parameters).need("factor"), length)


def _yarn(config: Any, parameters: Mapping[str, Any]) -> Scaling:
    get = Fields(parameters).get
    factor, amplitude = _factor(config, parameters), get("attention_factor")
    mscale, mscale_all_dim = get("mscale"), get("mscale_all_dim")
    if amplitude is None and mscale and mscale_all_dim:
        growth = math.log(max(factor, 1)) / 10
        amplitude = (1 + mscale * growth) / (1 + mscale_all_dim * growth)
    return Yarn(
        factor,
        _original_length(config, parameters),
        beta_fast=get("beta_fast") or 32,
        beta_slow=get("beta_slow") or 1,
        truncate=get("truncate", default="truncate" not in parameters),  # Null is false.
        attention_factor=amplitude,
    )


def _llama3(config: Any, parameters: Mapping[str, Any]) -> Scaling:
    need = Fields(parameters).need
    length = _original_length(config, parameters)
    return Llama3(need("factor"), length, need("low_freq_factor"), need("high_freq_factor"))


def _longrope(config: Any, parameters: Mapping[str, Any]) -> Scaling:
    need = Fields(parameters).need
    return LongRope(
        factor=_factor(config, parameters),
        original_length=_original_length(config, parameters),
        short_factor=need("short_factor"),
        long_factor=need("long_factor"),
        attention_factor=Fields(parameters).get("attention_factor"),
    )


_SCALINGS: dict[str, Callable[[Any, Mapping[str, Any]], Scaling | None]] = {
    "default": lambda *_: None,
    "mrope": lambda *_: None,  # Its sections choose positions, not frequencies.
    "linear": _linear,
    "dynamic": _dynamic,
    "yarn": _yarn,
    "llama3": _llama3,
    "longrope": _longrope,
}


def _scaling(config: Any, parameters: Mapping[str, Any]) -> Scaling | None:
    fields = Fields(parameters)
    is_scaled = fields.get("factor", default=1) != 1
    kind = fields.get("rope_type", "type") or (fields.need("rope_type") if is_scaled else "default")
    if kind in ("su", "yarn") and parameters.get("long_factor") is not None:
        kind = "longrope"  # Phi-3's earlier names for it.
    if kind not in _SCALINGS:
        raise ValueError(f"rope_type is {kind!r}; it must be one of {', '.join(_SCALINGS)}")
    for name in _UNSUPPORTED_PARAMETERS:
        if parameters.get(name) is not None:
            raise ValueError(f"config's {name} is {parameters[name]}, which is not supported")
    return _SCALINGS[kind](config, parameters)


def _rotary_dim(config: Any, parameters: Mapping[str, Any]) -> int:
    fields = Fields(config)
    dim: int = fields.get(*ROTARY_DIMS)
    if dim:
        return dim
    head_dim = fields.get(*HEAD_DIMS) or (
        fields.need("hidden_size") // fields.need("num_attention_heads")
    )
    usual = 0.25 if fields.get("model_type") == "gpt_neox" else 1
    share = Fields(parameters, config).get(*SHARES, default=usual)
    return int(head_dim * share)


def _theta(config: Any, parameters: Mapping[str, Any]) -> Any:
    fields = Fields(parameters, config)
    is_usual = fields.get("model_type") in _HAVE_USUAL_THETA
    theta = fields.get(*THETAS, default=_USUAL_THETA) if is_usual else fields.need(*THETAS)
    unused = Fields(Fields(config).get("rope_parameters")).get(*THETAS, default=theta)
    if unused != theta:
        raise ValueError(
            f"config's rope_scaling replaces its rope_parameters, whose rope_theta is {unused}; "
            "put the scaling in rope_parameters"
        )
    return theta


def _refuse_layer_fields(config: Any) -> None:
    names = [name for name in _LAYER_THETAS if Fields(config).get(name) is not None]
    plain = config.to_dict() if getattr(config, "is_heterogeneous", False) else config
    if isinstance(plain, Mapping):
        for overrides in (plain.get("per_layer_config") or {}).values():
            names += [
                f"{name} in per_layer_config" for name in filter(_READ_FIELDS.search, overrides)
            ]
    if names:
        raise ValueError(f"config has {names[0]}, so its RoPE differs between layers")


def _parameters_of_layers(config: Any) -> dict[str, Mapping[str, Any]]:
    """The parameters of each type of layer that has RoPE."""
    fields = Fields(config)
    parameters = fields.get("rope_scaling") or fields.get("rope_parameters") or {}
    if not isinstance(parameters, Mapping):
        raise TypeError(f"config's RoPE parameters are {parameters!r}; they must be a dict")
    nested = {name: own for name, own in parameters.items() if isinstance(own, Mapping)}
    in_use = fields.get("layer_types", default=())
    scales_some = fields.get("model_type") in _SCALE_FULL_ATTENTION_ONLY and not nested
    if scales_some and fields.get("rope_scaling") and "sliding_attention" in in_use:
        raise ValueError("config's rope_scaling is for full_attention layers only")
    return {name: nested[name] for name in nested if name in in_use} or nested or {"": parameters}


def read_rule(config: Any) -> Rule:
    if not isinstance(config, Mapping) and not hasattr(config, "__dict__"):
        raise TypeError(f"config is of type {type(config).__name__}; it must be a config or a dict")
    config = Fields(config).get("text_config", default=config)
    if Fields(config).get("alibi"):
        raise ValueError("config sets alibi, so its model has no RoPE")
    _refuse_layer_fields(config)
    rules = {
        name: Rule(_rotary_dim(config, own), _theta(config, own), _scaling(config, own))
        for name, own in _parameters_of_layers(config).items()
    }
    first, *others = rules.values()
    if any(other != first for other in others):
        raise ValueError(
            f"config's RoPE differs between {' and '.join(rules)}; pass a dict whose "
            "rope_parameters are those of one of them"
        )
    return first


def from_config(config: Any, *, length: int | None = None, device: Device = None) -> Frequencies:
    """The frequencies of a Hugging Face config: an object, or the dict that config.json holds.

    Args:
        length: The longest sequence that will be rotated, for dynamic NTK and LongRoPE. Other
            rules do not depend on it.
    """
    return frequencies(*read_rule(config), length=length, device=device)
