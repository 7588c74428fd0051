"""Gives classes their public paths, so that pickles survive a move of the private ones."""

from typing import Any

from torch.serialization import add_safe_globals


def publish(namespace: dict[str, Any], *, values: bool) -> None:
    """Takes a public module's globals. torch.load accepts the classes that are plain `values`."""
    for name in namespace["__all__"]:
        if isinstance(public := namespace[name], type):
            public.__module__ = namespace["__name__"]
            if values:
                add_safe_globals([public])
