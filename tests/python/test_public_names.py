"""The public names and signatures are promised. frozen/names.txt may gain lines, but lose none.

Running this file prints that list anew.
"""

import enum
import importlib
import inspect
import itertools
import pkgutil
from pathlib import Path

import pytest
import torch

import rowpool

OPERATORS = "torch.ops.rowpool"
SECTIONS = [
    "rowpool",
    "rowpool.compat",
    "rowpool.compat.fbgemm",
    "rowpool.compat.flashinfer",
    "rowpool.compat.vllm",
    "rowpool.nn",
    "rowpool.optim",
    "rowpool.rotary",
    "rowpool.transformers",
    "rowpool.torchrec",
    OPERATORS,
]
MODULES = [
    pytest.param(name, marks=[pytest.mark.torchrec] if "torchrec" in name else [])
    for name in SECTIONS[:-1]
]
COMMAND = "rowpool.bench"  # The code of `python -m rowpool bench`, which is no interface.


def signature_of(function):
    """Without annotations, which each Python prints in its own way."""
    found = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in found]))


def members_of(public):
    """Leaves out those of other libraries' classes."""
    ours = [base for base in public.__mro__ if base.__module__.startswith("rowpool")]
    names = {name for base in ours for name in vars(base)}
    names |= set(getattr(public, "__dataclass_fields__", ()))
    return sorted(name for name in names if not name.startswith("_"))


def describe(name, public):
    if isinstance(public, property):
        yield f"{name}: {'writable ' if public.fset else ''}property"
    elif inspect.isroutine(public):
        yield name + signature_of(public)
    elif isinstance(public, enum.Enum):
        yield f"{name} = {public.value!r}"
    elif isinstance(public, type):
        is_constructed = not (issubclass(public, enum.Enum) or public is rowpool.nn.Blocks)
        yield name + (signature_of(public) if is_constructed else "")
        for member in members_of(public):
            yield from describe(f"{name}.{member}", getattr(public, member, None))
    else:
        yield name


def list_section(section):
    if section == OPERATORS:
        return sorted(
            str(schema).removeprefix("rowpool::")
            for schema in torch._C._jit_get_all_schemas()
            if (name := schema.name.removeprefix("rowpool::")) != schema.name
            and not schema.overload_name  # No graph holds the "eager" ones.
            and not name.startswith("_")
        )
    module = importlib.import_module(section)
    return [line for name in module.__all__ for line in describe(name, getattr(module, name))]


def frozen_section(section):
    lines = (Path(__file__).parent / "frozen/names.txt").read_text().splitlines()
    return list(itertools.takewhile(bool, lines[lines.index(f"[{section}]") + 1 :]))


@pytest.mark.parametrize("section", [*MODULES, OPERATORS])
def test_names_and_signatures_are_the_promised_ones(section):
    assert list_section(section) == frozen_section(section)


@pytest.mark.parametrize("name", MODULES)
def test_a_public_module_shows_no_other_name(name):
    module = importlib.import_module(name)
    shown = {f"{name}.{found}" for found in vars(module) if not found.startswith("_")}
    assert shown - {*SECTIONS, COMMAND} <= {f"{name}.{found}" for found in module.__all__}
    inner = pkgutil.iter_modules(getattr(module, "__path__", []))
    files = {f"{name}.{found.name}" for found in inner if not found.name.startswith("_")}
    assert files <= {*SECTIONS, COMMAND}


if __name__ == "__main__":
    print("\n\n".join("\n".join([f"[{section}]", *list_section(section)]) for section in SECTIONS))
