"""Builds the simulator, and lays out a machine that has it as its GPUs."""

import os
import shutil
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().with_name("simulator")
REPOSITORY = SOURCES.parents[2]
TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")
MACHINE = TARGET / "tmp/cuda"
LIBRARY = MACHINE / "simulator.so"


def compile_simulator(libtorch):
    stand_ins = REPOSITORY / "orchestrator/collectives/shim/stand-ins"
    flags = ["-std=c++20", "-fPIC", "-O0", "-DUSE_C10D_GLOO", "-DAT_PER_OPERATOR_HEADERS"]
    flags += ["-isystem", libtorch / "include", f"-I{stand_ins}"]
    compiler = os.environ.get("CXX", "g++")

    def make(output, inputs, *arguments):
        newest = max(each.stat().st_mtime for each in inputs)
        if not output.exists() or output.stat().st_mtime < newest:
            subprocess.run([compiler, *arguments, "-o", output], check=True)
        return output

    def compile_one(source):
        inputs = [source, *SOURCES.glob("*.h"), libtorch]
        return make(MACHINE / f"{source.stem}.o", inputs, *flags, "-c", source)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_one, SOURCES.glob("*.cpp")))
    make(LIBRARY, objects, "-shared", *objects, f"-L{libtorch}/lib", "-ltorch_cpu", "-lc10")


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def build():
    config = tomllib.loads((REPOSITORY / ".cargo/config.toml").read_text())
    libtorch = Path(config["env"]["ORCHESTRATOR_BUILT_WITH_LIBTORCH"])
    MACHINE.mkdir(parents=True, exist_ok=True)
    compile_simulator(libtorch)

    libraries = fresh(MACHINE / "libtorch") / "lib"
    libraries.mkdir()
    libraries.with_name("include").symlink_to(libtorch / "include")
    for library in (libtorch / "lib").iterdir():
        (libraries / library.name).symlink_to(library)
    (libraries / "libtorch_cuda.so").symlink_to(LIBRARY)

    # Hard links, since the command looks for NCCL's library beside its real path.
    programs = fresh(MACHINE / "bin")
    built = Path(os.environ.get("ORCHESTRATOR_TEST_BINARIES", TARGET / "debug"))
    for file in built.iterdir():
        if file.is_file() and os.access(file, os.X_OK):
            (programs / file.name).hardlink_to(file)
    (programs / "liborchestrator_nccl.so").symlink_to(LIBRARY)


def variables():
    """With these, a command runs on that machine."""
    return {
        "PATH": f"{SOURCES}:{os.environ['PATH']}",
        "PYTHONPATH": str(SOURCES),
        "ORCHESTRATOR_LIBTORCH": str(MACHINE / "libtorch"),
        "ORCHESTRATOR_TEST_BINARIES": str(MACHINE / "bin"),
        "SIMULATED_GPU_LIBRARY": str(LIBRARY),
    }


if __name__ == "__main__":
    build()
