"""TorchRec has no hook for a table's class, so this changes what its global names build."""

import contextlib
import importlib
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any


class _StandIn(type):
    """Takes a class's place. It builds that class, unless the caller has asked for another."""

    original: type
    replacement: Callable[..., Any]
    is_wanted: ContextVar[bool]

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        build = cls.replacement if cls.is_wanted.get() else cls.original
        return build(*arguments, **keywords)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.original)


class Substitution:
    """Replacements by (module, global name), which only the thread that applies them gets."""

    def __init__(self, replacements: Mapping[tuple[str, str], Callable[..., Any]]) -> None:
        self._replacements = replacements
        self._is_wanted = ContextVar("rowpool.torchrec", default=False)
        self._lock = threading.Lock()
        self._users = 0
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._install()
            self._users += 1
        token = self._is_wanted.set(True)
        try:
            yield
        finally:
            self._is_wanted.reset(token)
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._undo.close()

    def _install(self) -> None:
        with contextlib.ExitStack() as undo:
            for (path, name), replacement in self._replacements.items():
                module = importlib.import_module(path)
                original = getattr(module, name)
                stand_in = _StandIn(name, (), {})
                stand_in.original, stand_in.replacement = original, replacement
                stand_in.is_wanted = self._is_wanted
                undo.callback(setattr, module, name, original)
                setattr(module, name, stand_in)
            self._undo = undo.pop_all()
