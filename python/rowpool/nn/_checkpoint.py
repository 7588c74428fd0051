"""The rules by which a module accepts or refuses its part of a `state_dict`."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn import Module

from rowpool._numbers import check_rate
from rowpool._rules import RULE_NAMES

FORMAT_VERSION = 1
VERSION_KEY = "format_version"
RULE_KEY = "rule"


def keys_under(
    prefix: str, state: Mapping[str, Any], module: Module | None = None
) -> dict[str, Any]:
    """Without the prefix, and without the keys of what a subclass has added to `module`."""
    added = () if module is None else {*module._modules, *module._parameters, *module._buffers}
    return {
        name: value
        for key, value in state.items()
        if key.startswith(prefix)
        and (name := key.removeprefix(prefix)).partition(".")[0] not in added
    }


def check_version(
    given: Mapping[str, object], prefix: str, known: int, key: str = VERSION_KEY
) -> None:
    """It comes first, since nothing else in a later format need mean what it means here."""
    if (version := _value(given, key)) not in (None, known):
        raise ValueError(f"{prefix}{key} is {version}; this Rowpool reads {known}")


def find_mismatches(
    own: Mapping[str, Tensor], given: Mapping[str, object], prefix: str
) -> list[str]:
    """Says, key by key, why `given` cannot be copied into `own` bit for bit."""
    if (rule := _value(given, RULE_KEY)) not in (None, own_rule := _value(own, RULE_KEY)):
        name = RULE_NAMES.get(rule, rule) if isinstance(rule, int) else rule
        advice = "to load only the rows, copy them into weight(table)"
        return [
            f"{prefix}{RULE_KEY} is {name}, but the module has {RULE_NAMES[own_rule]}; {advice}"
        ]
    mismatches = [f"{prefix}{key} is unexpected" for key in given if key not in own]
    for key, target in own.items():
        if key not in given:
            mismatches.append(f"{prefix}{key} is missing")
        elif (found := describe(given[key])) != (wanted := describe(target)):
            mismatches.append(f"{prefix}{key} is {found}, but the module has {wanted}")
        elif isinstance(source := given[key], Tensor) and source.is_meta:
            mismatches.append(f"{prefix}{key} is on the meta device, so it has no values")
        elif isinstance(source, Tensor) and key == "learning_rate":
            try:
                check_rate(source.item(), prefix + key)
            except ValueError as error:
                mismatches.append(str(error))
    return mismatches


def _value(state: Mapping[str, object], key: str) -> Any:
    found = state.get(key)
    return found.tolist() if isinstance(found, Tensor) and not found.is_meta else None


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} {list(value.shape)}"
    return f"of type {type(value).__name__}"
