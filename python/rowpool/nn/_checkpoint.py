"""The rules by which a module accepts or refuses its part of a `state_dict`."""

from collections.abc import Mapping

from torch import Tensor

FORMAT_VERSION = 1
VERSION_KEY = "format_version"


def find_mismatches(
    own: Mapping[str, Tensor], given: Mapping[str, object], prefix: str
) -> list[str]:
    """Says, key by key, why `given` cannot be copied into `own` bit for bit."""
    version = given.get(VERSION_KEY)
    if isinstance(version, Tensor) and not version.is_meta:
        number: object = version.tolist()
        if number != FORMAT_VERSION:
            return [f"{prefix}{VERSION_KEY} is {number}; this Rowpool reads {FORMAT_VERSION}"]
    mismatches = [f"{prefix}{key} is unexpected" for key in given if key not in own]
    for key, target in own.items():
        if key not in given:
            mismatches.append(f"{prefix}{key} is missing")
        elif (found := _describe(given[key])) != (wanted := _describe(target)):
            mismatches.append(f"{prefix}{key} is {found}, but the module has {wanted}")
        elif isinstance(source := given[key], Tensor) and source.is_meta:
            mismatches.append(f"{prefix}{key} is on the meta device, so it has no values")
    return mismatches


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} {list(value.shape)}"
    return f"of type {type(value).__name__}"
