"""Downloading wheels with pip, and taking files out of them."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from tools import say

# The C++ libraries are the same in every wheel, so the local Python's version doesn't matter.
FLAGS = ["--quiet", "--no-input", "--only-binary=:all:", "--python-version=3.11"]
FLAGS += ["--disable-pip-version-check"]
SECONDS_BETWEEN_LINES = 3


def pip(scratch: Path) -> list[str]:
    """Debian's Python comes without pip; a virtual environment may still have one."""
    for python, test in [
        (sys.executable, ["pip", "--version"]),
        (str(scratch / "venv/bin/python"), ["venv", str(scratch / "venv")]),
    ]:
        tried = subprocess.run([sys.executable, "-m", *test], capture_output=True, cwd=scratch)
        if tried.returncode == 0:
            return [python, "-m", "pip"]
    sys.exit("pip is not installed (on Debian: apt install python3-pip)")


def megabytes_in(folder: Path) -> int:
    size = 0
    with contextlib.suppress(FileNotFoundError):
        for wheel in folder.glob("*/*.whl"):
            size += wheel.stat().st_size
    return size // 10**6


def download(what: str, megabytes: int, arguments: list[str], scratch: Path) -> list[Path]:
    say(f"fetching {what} (about {megabytes} MB)")
    folder, arriving = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
    command = [*pip(scratch), "download", *FLAGS, "--dest", str(folder), *arguments]
    # This also spares /tmp, which may be small.
    environment = {**os.environ, "TMPDIR": str(arriving)}
    with subprocess.Popen(command, cwd=scratch, env=environment, stdout=sys.stderr) as process:
        said, when = 0, time.monotonic()
        while process.poll() is None:
            time.sleep(0.1)
            if time.monotonic() - when > SECONDS_BETWEEN_LINES:
                arrived, when = min(megabytes_in(arriving), megabytes), time.monotonic()
                if arrived - said >= megabytes / 50:
                    say(f"  {arrived} of {megabytes} MB")
                    said = arrived
    if process.returncode != 0:
        sys.exit(f"pip could not fetch {what}")
    return sorted(folder.glob("*.whl"))


@contextlib.contextmanager
def opened(wheel: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        sys.exit(f"{wheel.name} is damaged: {error}")


def requirements(wheel: Path, beginnings: tuple[str, ...]) -> list[str]:
    with opened(wheel) as archive:
        name = next(each for each in archive.namelist() if each.endswith(".dist-info/METADATA"))
        fields = (line.partition(": ") for line in archive.read(name).decode().splitlines())
    wanted = (value for key, _, value in fields if key == "Requires-Dist")
    return [each for each in wanted if each.startswith(beginnings)]


def unpack(
    wheels: list[Path], folder: Path, place: Callable[[PurePosixPath], PurePosixPath | None]
) -> None:
    """`place` says where in `folder` a member goes, if anywhere. The wheels are used up."""
    say("  unpacking")
    for wheel in wheels:
        with opened(wheel) as archive:
            for member in archive.infolist():
                path = PurePosixPath(member.filename)
                if member.is_dir() or ".." in path.parts or not (target := place(path)):
                    continue
                (folder / target).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, open(folder / target, "wb") as copy:
                    shutil.copyfileobj(source, copy, 2**20)
        wheel.unlink()
