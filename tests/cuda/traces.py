"""What the simulator saw of a command."""

import itertools
import tempfile
from pathlib import Path

from lab import Lab


def read_trace(folder, rank=0):
    return Path(folder, f"rank-{rank}").read_text().splitlines()


def count(lines, *starts):
    return sum(line.startswith(starts) for line in lines)


def between(lines, start):
    """The stretches from one line with that start to the next."""
    places = [at for at, line in enumerate(lines) if line.startswith(start)]
    return [lines[first:last] for first, last in itertools.pairwise(places)]


class TracedLab(Lab):
    """A race in any command fails the test. `gpu` has the simulator's settings."""

    def start(self, *arguments, gpu=None, **options):
        self.traces = Path(tempfile.mkdtemp(prefix="traces-", dir=self.folder))
        settings = ",".join(f"{name}={value}" for name, value in (gpu or {}).items())
        variables = {"SIMULATED_GPU": settings, "SIMULATED_GPU_TRACES": str(self.traces)}
        return super().start(*arguments, **options, **variables)

    def finish(self, process, status="completed"):
        result = super().finish(process, status)
        for file in self.folder.glob("traces-*/*"):
            assert not [it for it in file.read_text().splitlines() if it.startswith("race")], file
        return result

    def trace(self, rank=0):
        """Of the last command."""
        return read_trace(self.traces, rank)
