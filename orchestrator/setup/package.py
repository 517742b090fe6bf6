"""An installation's files, under a prefix or in an archive. No path is written into any of them."""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import nccl
import workspace
from tools import SOURCES, run, say

HOME = "lib/orchestrator"
COMMAND = "bin/orchestrator"
SHARED = "share/orchestrator"
COMPLETIONS = {
    "bash": "share/bash-completion/completions/orchestrator",
    "zsh": "share/zsh/site-functions/_orchestrator",
    "fish": "share/fish/vendor_completions.d/orchestrator.fish",
}
PARTS = [HOME, COMMAND, SHARED, *COMPLETIONS.values()]
PROGRAMS = ["orchestrator", "orchestrator-worker", "orchestrator-observer"]
API_BY_PATH = 'path = "../../plugin-api/torch"'
API_BY_REGISTRY = 'version = "0.1", registry = "orchestrator"'


def copy(source: Path, target: Path) -> None:
    """Gives copies today's date, so that cargo rebuilds what it made from earlier ones."""
    if source.is_dir():
        for each in source.iterdir():
            if each.name not in ["__pycache__", "runs", "target"] and each.name[0] != ".":
                copy(each, target / each.name)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def lay_out_sdk(sdk: Path) -> None:
    """What fetching libtorch, building a plugin and hosting Python need, as a checkout has it."""
    for name in ["plugin-api", "orchestrator/setup", "python/orchestrator", "Cargo.lock"]:
        copy(SOURCES / name, sdk / name)
    manifest = (SOURCES / "Cargo.toml").read_text()
    members = re.compile(r"^members = \[.*?\]", re.MULTILINE | re.DOTALL)
    (sdk / "Cargo.toml").write_text(members.sub('members = ["plugin-api/*"]', manifest))
    copy(workspace.tch_archive(), sdk / workspace.TCH_ARCHIVE)


def libraries() -> list[str]:
    """The packages that make one: the extension module, and the first-party plugins."""
    plugins = sorted(each.parent.name for each in SOURCES.glob("plugins/*/Cargo.toml"))
    return [f"orchestrator-{name}" for name in ["python", *plugins]]


def lay_out_home(binaries: Path, home: Path) -> None:
    os.umask(0o022)
    for name in [*PROGRAMS, *(f"lib{each.replace('-', '_')}.so" for each in libraries())]:
        if not (binaries / name).exists():
            sys.exit(f"{binaries / name} is missing; `make build` makes it")
        copy(binaries / name, home / name)
        (home / name).chmod(0o755)
    lay_out_sdk(home / "sdk")


def lay_out_examples(examples: Path) -> None:
    """In a checkout they name the plugin API by its path, which a copy of one would lose."""
    copy(SOURCES / "examples", examples)
    for manifest in examples.glob("*/Cargo.toml"):
        manifest.write_text(manifest.read_text().replace(API_BY_PATH, API_BY_REGISTRY))


def lay_out(binaries: Path, root: Path) -> None:
    lay_out_home(binaries, root / HOME)
    (root / COMMAND).parent.mkdir()
    (root / COMMAND).symlink_to(f"../{HOME}/orchestrator")
    for name in ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "plugin-api/abi/include"]:
        copy(SOURCES / name, root / SHARED / name)
    lay_out_examples(root / SHARED / "examples")
    for shell, name in COMPLETIONS.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(run(root / COMMAND, "completions", shell))


def refuse_strangers(prefix: Path) -> None:
    """Installing and uninstalling delete these folders, so they must be an installation's."""
    for folder, mark in [(HOME, "sdk/Cargo.toml"), (SHARED, "examples/digits")]:
        if (prefix / folder).exists() and not (prefix / folder / mark).exists():
            sys.exit(f"{prefix / folder} is not part of an installation; move it away")


def install(binaries: Path, prefix: Path) -> None:
    """Install under a prefix, in place of an earlier installation."""
    refuse_strangers(prefix)
    prefix.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix, prefix=".orchestrator-") as scratch:
        lay_out(binaries, Path(scratch, "new"))
        for index, name in enumerate(PARTS):
            (prefix / name).parent.mkdir(parents=True, exist_ok=True)
            # Moved away, and not overwritten: a run may be using it.
            if os.path.lexists(prefix / name):
                shutil.move(prefix / name, Path(scratch, str(index)))
            shutil.move(Path(scratch, "new", name), prefix / name)
    # It is relative unless `bin` is a link to somewhere else.
    if not (prefix / COMMAND).exists():
        (prefix / COMMAND).unlink()
        (prefix / COMMAND).symlink_to(prefix / HOME / "orchestrator")
    say(f"installed {prefix / COMMAND}")
    if prefix / "bin" not in map(Path, os.get_exec_path()):
        say(f"add {prefix / 'bin'} to your PATH")


def uninstall(prefix: Path) -> None:
    """Remove an installation, and leave the cache."""
    refuse_strangers(prefix)
    if not (prefix / HOME).exists():
        sys.exit(f"nothing is installed in {prefix}")
    for part in (prefix / name for name in reversed(PARTS)):
        if part.is_dir():
            shutil.rmtree(part)
        else:
            part.unlink(missing_ok=True)


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def dist(binaries: Path, folder: Path) -> None:
    """Pack an archive that needs no compiler, for GPUs either."""
    library = nccl.build_without_cuda()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        root, packed = Path(scratch, "root"), Path(scratch, "archive")
        lay_out(binaries, root)
        copy(library, root / HOME / library.name)
        version = run(root / COMMAND, "--version").split()[-1]
        name = f"orchestrator-{version}-{platform.machine()}-linux"
        with tarfile.open(packed, "w:gz", compresslevel=5) as archive:
            archive.add(root, name, filter=without_owner)
        say(f"packed {packed.rename(folder / f'{name}.tar.gz')}")
