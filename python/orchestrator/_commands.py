"""The commands as functions. Each gives its command's JSON."""

import contextlib
import json
import numbers
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ._process import execute

PathLike = str | os.PathLike[str]
Experiment = PathLike | Mapping[str, Any]
Overrides = Mapping[str, Any] | None
Result = dict[str, Any]


class RunError(Exception):
    """A command that didn't complete. `result` is its JSON."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        failure = self.result.get("failure") or {}
        return f"{self.result['status']}: {failure.get('message', 'see the result')}"


def to_toml(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case numbers.Integral():
            return str(int(value))
        case numbers.Real():
            return repr(float(value))
        case str() | os.PathLike():
            return json.dumps(os.fspath(value), ensure_ascii=False).replace("\x7f", "\\u007f")
        case Mapping():
            return "{ " + ", ".join(entries(value)) + " }"
        case list() | tuple():
            return "[" + ", ".join(map(to_toml, value)) + "]"
    raise TypeError(f"an experiment can't hold {value!r}; name code as text, as in 'net.py:Net'")


def entries(table: Mapping[str, Any]) -> list[str]:
    """TOML has no null, so `None` leaves its key out."""
    return [f"{to_toml(key)} = {to_toml(it)}" for key, it in table.items() if it is not None]


@contextlib.contextmanager
def as_file(experiment: Experiment) -> Iterator[PathLike]:
    """A dict's relative paths start at the working folder."""
    if not isinstance(experiment, Mapping):
        yield experiment
        return
    table = {**experiment, "base_dir": Path(experiment.get("base_dir", ".")).absolute()}
    if isinstance(bases := table.get("extends"), str | os.PathLike | list | tuple):
        bases = bases if isinstance(bases, list | tuple) else [bases]
        table["extends"] = [Path(base).expanduser().absolute() for base in bases]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "experiment.toml")
        file.write_text("\n".join(entries(table)) + "\n", encoding="utf-8")
        yield file


def command(name: str, subject: Experiment, set: Overrides = None, **flags: object) -> Result:
    arguments = [f"--set={key}={to_toml(value)}" for key, value in (set or {}).items()]
    for flag, value in flags.items():
        if value is not None and value is not False:
            text = os.fspath(value) if isinstance(value, os.PathLike) else value
            arguments.append(f"--{flag.replace('_', '-')}" + ("" if value is True else f"={text}"))
    with as_file(subject) as file:
        result = execute([name, *arguments, "--", os.fspath(file)])
    if result["status"] != "completed":
        raise RunError(result)
    return result


def run(
    experiment: Experiment,
    *,
    set: Overrides = None,
    processes: int | None = None,
    run_dir: PathLike | None = None,
    resume: bool = False,
    quick: bool = False,
    quiet: bool = False,
) -> Result:
    """Trains, validates and tests an experiment, which is a file or a dict."""
    flags = {"run_dir": run_dir, "resume": resume, "quick": quick}
    return command("run", experiment, set, processes=processes, quiet=quiet, **flags)


def resume(
    run_dir: PathLike, *, set: Overrides = None, processes: int | None = None, quiet: bool = False
) -> Result:
    """Continues a run or a sweep."""
    return command("resume", run_dir, set, processes=processes, quiet=quiet)


def evaluate(
    subject: Experiment,
    *,
    split: str = "test",
    checkpoint: PathLike | None = None,
    run_dir: PathLike | None = None,
    set: Overrides = None,
    processes: int | None = None,
    quiet: bool = False,
) -> Result:
    """Scores one split of a run's folder or of an experiment, without training."""
    flags = {"split": split, "checkpoint": checkpoint, "run_dir": run_dir}
    return command("evaluate", subject, set, processes=processes, quiet=quiet, **flags)


def predict(
    run_dir: PathLike,
    *,
    output: PathLike,
    split: str | None = None,
    data: PathLike | None = None,
    checkpoint: PathLike | None = None,
    probabilities: bool = False,
    set: Overrides = None,
    processes: int | None = None,
    quiet: bool = False,
) -> Result:
    """Writes one row for each sample of `split`, or of the file `data`."""
    flags = {"output": output, "split": split, "data": data, "checkpoint": checkpoint}
    switches = {"probabilities": probabilities, "processes": processes, "quiet": quiet}
    return command("predict", run_dir, set, **flags, **switches)


def export(
    run_dir: PathLike, *, output: PathLike, checkpoint: PathLike | None = None, quiet: bool = False
) -> Result:
    """Writes the run's model to a new folder, where it works without this package."""
    return command("export", run_dir, output=output, checkpoint=checkpoint, quiet=quiet)


def check(
    experiment: Experiment,
    *,
    set: Overrides = None,
    processes: int | None = None,
    quiet: bool = False,
) -> Result:
    """Loads everything, tries a few samples, and gives the plan."""
    return command("check", experiment, set, processes=processes, quiet=quiet)


def sweep(
    experiment: Experiment,
    *,
    set: Overrides = None,
    processes: int | None = None,
    run_dir: PathLike | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Result:
    """Searches for the best hyperparameters."""
    flags = {"run_dir": run_dir, "resume": resume}
    return command("sweep", experiment, set, processes=processes, quiet=quiet, **flags)
