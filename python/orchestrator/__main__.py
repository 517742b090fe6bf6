"""The `orchestrator` command that pip installs."""

import os
import sys

from ._process import environment, program


def main() -> None:
    command = program()
    os.execve(command, [command, *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
