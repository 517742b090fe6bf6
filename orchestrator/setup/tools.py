"""Running other programs, and a cache whose folders are whole or absent."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

# A checkout, or the part of one that an installation keeps.
SOURCES = Path(__file__).resolve().parents[2]


def say(text: str) -> None:
    print(text, flush=True)


def run(*command: str | Path) -> str:
    words = [str(word) for word in command]
    try:
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    except FileNotFoundError:
        sys.exit(f"{words[0]} is not installed")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{words[0]} ended with status {error.returncode}")


def compile_cpp(torch: Path, *arguments: str | Path) -> None:
    flags = ["-std=c++20", "-fPIC", "-w", "-DGLOG_USE_GLOG_EXPORT"]
    includes = [f"-I{torch}/include", f"-I{torch}/include/torch/csrc/api/include"]
    run(os.environ.get("CXX") or "g++", *flags, *arguments, *includes)


def cache_folder() -> Path:
    given = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (given if given.is_absolute() else Path.home() / ".cache") / "orchestrator"


def make_once(folder: Path, needed: list[str], fill: Callable[[Path, Path], None]) -> None:
    """Unless `folder` has the `needed` files, has `fill(new, scratch)` make it anew.

    It is renamed into place when it is whole and on disk, under a lock that dies with its holder.
    """

    def lacking(root: Path) -> list[str]:
        return [name for name in needed if not (root / name).exists()]

    if not lacking(folder):
        return
    unfinished = folder.parent / "unfinished" / folder.name
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{unfinished}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another command that is making {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not lacking(folder):
            return
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(exist_ok=True)
        try:
            # A new name each time: a killed attempt's pip may still be writing.
            scratch = Path(tempfile.mkdtemp(dir=unfinished))
            new = scratch / "new"
            new.mkdir()
            fill(new, scratch)
            if lacking(new):
                sys.exit(f"what was fetched lacks {', '.join(lacking(new))}")
            run("sync", "--file-system", new)
            if folder.exists():
                folder.rename(scratch / "damaged")
            new.rename(folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
