"""A worker's process. The supervisor runs this file, with the path of the extension module."""

import importlib.machinery
import importlib.util
import signal
import sys
from pathlib import Path
from types import ModuleType


def load(spec: importlib.machinery.ModuleSpec | None) -> ModuleType:
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main() -> None:
    # Ctrl-C is the worker's to handle, and must raise nothing in the user's code.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The interpreter may have another version of the package, or none.
    package = Path(__file__).resolve().parents[1] / "__init__.py"
    load(importlib.util.spec_from_file_location("orchestrator", package))
    # It imports torch, whose libtorch the extension then finds loaded.
    from orchestrator._worker.factory import Factory

    path = sys.argv.pop()
    loader = importlib.machinery.ExtensionFileLoader("orchestrator._native", path)
    load(importlib.util.spec_from_loader(loader.name, loader)).serve(Factory)


if __name__ == "__main__":
    main()
