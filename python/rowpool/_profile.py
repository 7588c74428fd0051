"""Loads the launch settings that `python -m rowpool selftest --tune` found."""

import os
from pathlib import Path

import torch


def load_profile(path: str | os.PathLike[str] | None, device: torch.device | str | int) -> None:
    """Has every later call on `device` follow the profile, or with `None` the built-in rules.

    No result changes. A profile that is damaged, or is for another device, is refused and changes
    nothing.
    """
    name = "" if path is None else str(Path(path))
    if "\0" in name:
        raise ValueError(f"path is {name!r}, which holds a zero byte")
    torch.ops.rowpool._load_profile(torch.empty(0, device=device), name)
