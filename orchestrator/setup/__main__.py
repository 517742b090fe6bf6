"""Fetch libtorch, compile against it, and pack an installation.

The Makefile runs this, and so does the orchestrator on first use. Only the standard library and
pip are used; pip brings the user's mirrors and certificates with it. Progress goes to standard
output, and the cause of a failure to standard error.
"""

import argparse
import sys
from pathlib import Path

import distribution
import gpu_bundle
import libtorch
import nccl
import package
import workspace


def path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def main() -> None:
    parser = argparse.ArgumentParser(prog="setup", description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    for name, function, paths in [
        ("workspace", workspace.prepare, []),
        ("cpu", libtorch.fetch_cpu, ["folder"]),
        ("cuda", libtorch.fetch_cuda, ["folder"]),
        ("nccl", nccl.build, ["torch", "folder"]),
        ("check-cuda", nccl.build_without_cuda, []),
        ("gpu-bundle", gpu_bundle.pack, ["archive"]),
        ("install", package.install, ["binaries", "prefix"]),
        ("uninstall", package.uninstall, ["prefix"]),
        ("dist", package.dist, ["binaries", "folder"]),
        ("wheel", distribution.wheel, ["binaries", "folder"]),
    ]:
        command = commands.add_parser(name, help=function.__doc__)
        command.set_defaults(function=function)
        for each in paths:
            command.add_argument(each, type=path)
    arguments = vars(parser.parse_args())
    del arguments["command"]
    try:
        arguments.pop("function")(**arguments)
    except OSError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


main()
