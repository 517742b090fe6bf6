"""The command as a child process, so that nothing in a run can take this interpreter down."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def program() -> str:
    """The wheel's own. A checkout's package has none, and takes the one on the PATH."""
    own = Path(__file__).with_name("_home") / "orchestrator"
    found = str(own) if own.exists() else shutil.which("orchestrator")
    if found is None:
        raise FileNotFoundError("the orchestrator command is missing; install the package again")
    return found


def environment() -> dict[str, str]:
    return {**os.environ, "ORCHESTRATOR_PYTHON": sys.executable}


def relay(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, end="", file=sys.stderr, flush=True)


def execute(arguments: list[str]) -> dict[str, Any]:
    """Gives the command's JSON. Ctrl-C is passed on, so the run saves before this returns."""
    # A notebook shows what goes to `sys.stderr`, and not what goes to the descriptor.
    is_relayed = sys.stderr is not sys.__stderr__
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(
            [program(), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE if is_relayed else None,
            errors="replace",
            env=environment(),
            # Otherwise a terminal's Ctrl-C would arrive twice, which means "don't save".
            process_group=0,
        )
        relaying = threading.Thread(target=relay, args=[child.stderr or []], daemon=True)
        relaying.start()
        try:
            while child.returncode is None:
                try:
                    child.wait()
                except KeyboardInterrupt:
                    child.send_signal(signal.SIGINT)
        finally:
            child.terminate()
        relaying.join()
        output.seek(0)
        text = output.read()
    if not text:
        raise ChildProcessError(f"orchestrator ended with status {child.returncode}, and no result")
    result: dict[str, Any] = json.loads(text)
    return result
