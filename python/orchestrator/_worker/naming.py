"""From `FILE.py:NAME` or `package.module:NAME` to the object, and calling it with `args`."""

import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .failures import Refused, unknown
from .host import Table

# What pip calls the packages whose module has another name.
DISTRIBUTIONS = {"PIL": "pillow", "cv2": "opencv-python", "sklearn": "scikit-learn"}


# When each file that was imported had last been written.
IMPORTED: dict[Path, int] = {}


def search_in(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)


def import_file(path: Path) -> ModuleType:
    """Under its stem, as the files beside it import it, unless another module has that name."""
    search_in(str(path.parent))
    name = path.stem
    written = path.stat().st_mtime_ns
    while (known := sys.modules.get(name)) is not None:
        if Path(getattr(known, "__file__", None) or "").resolve() == path.resolve():
            # A notebook outlives edits of the file.
            if IMPORTED.setdefault(path, written) == written:
                return known
            break
        name += "_"
    IMPORTED[path] = written
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def find(table: Table, key: str) -> Any:
    place, _, dotted = table[key].rpartition(":")
    try:
        is_file = place.endswith(".py")
        found: Any = import_file(Path(place)) if is_file else importlib.import_module(place)
    except ModuleNotFoundError as error:
        package, _, within = (error.name or place).partition(".")
        command = f"{sys.executable} -m pip install {DISTRIBUTIONS.get(package, package)}"
        fix = "check its spelling" if within else f"check its spelling, or run `{command}`"
        raise Refused(key, f"{error}; {fix}") from error
    for name in dotted.split("."):
        if not hasattr(found, name):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise Refused(key, f"in {place}, {unknown('name', name, public)}")
        found = getattr(found, name)
    if not callable(found):
        raise Refused(key, f"`{dotted}` is neither a class nor a function")
    return found


def check_arguments(function: Any, table: Table, *first: object, **more: object) -> None:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return
    try:
        # A misspelt argument is a better thing to hear of than a missing one.
        signature.bind_partial(*first, **more, **table.get("args", {}))
        signature.bind(*first, **more, **table.get("args", {}))
    except TypeError as error:
        name = table["python"].rpartition(":")[2]
        taken = ", ".join(signature.parameters) or "none"
        raise Refused("args", f"{error}; the arguments of `{name}` are {taken}") from None


def call(table: Table, *first: object, **more: object) -> Any:
    function = find(table, "python")
    check_arguments(function, table, *first, **more)
    return function(*first, **more, **table.get("args", {}))
