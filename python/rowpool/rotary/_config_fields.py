"""Looks up a config's fields, and checks that each holds what its name calls for."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

ORIGINAL_LENGTH = "original_max_position_embeddings"
ROTARY_DIMS = ("qk_rope_head_dim", "rotary_dim")
HEAD_DIMS = ("head_dim", "attention_head_dim", "kv_channels")
SHARES = ("partial_rotary_factor", "rotary_pct", "rope_pct", "rope_percent")
THETAS = ("rope_theta", "rotary_emb_base")


class _Kind(NamedTuple):
    description: str
    holds: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _whole_from(least: int) -> _Kind:
    def holds(value: Any) -> bool:
        return bool(_is_number(value) and value >= least and value % 1 == 0)

    return _Kind(f"a whole number from {least}", holds, int)


_NAMES_OF_KINDS = {
    _whole_from(0): (*ROTARY_DIMS, *HEAD_DIMS),
    _whole_from(1): (
        "hidden_size",
        "num_attention_heads",
        "max_position_embeddings",
        ORIGINAL_LENGTH,
    ),
    _Kind("a number", _is_number): (
        *THETAS,
        "factor",
        "attention_factor",
        "beta_fast",
        "beta_slow",
        "low_freq_factor",
        "high_freq_factor",
        "mscale",
        "mscale_all_dim",
    ),
    _Kind("above 0 and at most 1", lambda value: _is_number(value) and 0 < value <= 1): SHARES,
    _Kind(
        "a list of numbers",
        lambda value: isinstance(value, Sequence) and all(map(_is_number, value)),
    ): ("short_factor", "long_factor"),
    _Kind("true or false", lambda value: value in (True, False)): ("truncate", "alibi"),
    _Kind("a string", lambda value: isinstance(value, str)): ("rope_type", "type"),
}
_KINDS = {name: kind for kind, names in _NAMES_OF_KINDS.items() for name in names}


def _checked(name: str, value: Any) -> Any:
    kind = _KINDS.get(name)
    if kind is None:
        return value
    if not kind.holds(value):
        raise ValueError(f"config's {name} is {value!r}; it must be {kind.description}")
    return kind.convert(value)


class Fields:
    """Fields of dicts or objects. The first that has one wins, and null is the same as absent."""

    def __init__(self, *sources: Any) -> None:
        self._sources = sources

    def get(self, *names: str, default: Any = None) -> Any:
        for source in self._sources:
            for name in names:
                is_dict = isinstance(source, Mapping)
                value = source.get(name) if is_dict else getattr(source, name, None)
                if value is not None:
                    return _checked(name, value)
        return default

    def need(self, *names: str) -> Any:
        value = self.get(*names)
        if value is None:
            raise ValueError(f"config has no {names[0]}")
        return value
