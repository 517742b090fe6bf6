"""Imports the user's code."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from typing import Any

from .settings import FOLDER

CODE = FOLDER / "code"
MODULES: dict[str, Any] = {}


@contextlib.contextmanager
def own_code() -> Iterator[None]:
    """Works in `code`, whose modules meanwhile replace others of their names, such as this one."""
    names = {it.stem for it in CODE.glob("*") if it.suffix == ".py" or any(it.rglob("*.py"))}

    def loaded() -> dict[str, Any]:
        return {name: it for name, it in sys.modules.items() if name.split(".")[0] in names}

    others = {name: sys.modules.pop(name) for name in loaded()}
    sys.modules.update(MODULES)
    sys.path.insert(0, str(CODE))
    try:
        with contextlib.chdir(CODE if CODE.is_dir() else FOLDER):
            yield
    finally:
        MODULES.update(loaded())
        sys.modules.update(others)
        # An import within `forward` still needs it.
        sys.path[:] = [*(it for it in sys.path if it != str(CODE)), str(CODE)]


@functools.cache
def find(name: str) -> Any:
    """What `module:NAME` names."""
    module, _, dotted = name.rpartition(":")
    with own_code():
        return functools.reduce(getattr, dotted.split("."), importlib.import_module(module))
