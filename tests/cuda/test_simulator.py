"""Each of the simulator's detectors catches a planted fault, and passes the same code mended."""

import os
import subprocess
import sys

import pytest
from traces import count, read_trace

START = """
import torch
main, side = torch.accelerator.current_stream(), torch.Stream("cuda")
x = torch.ones(4, device="cuda")
"""


@pytest.fixture
def run(tmp_path_factory):
    def run(code, settings=""):
        folder = tmp_path_factory.mktemp("traces")
        variables = {"RANK": "0", "SIMULATED_GPU": settings, "SIMULATED_GPU_TRACES": str(folder)}
        command = [sys.executable, "-c", START + code]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        return done.stdout + done.stderr, read_trace(folder)

    return run


def test_tensors_of_two_devices_are_refused(run):
    said, _ = run("""
print((x + torch.tensor(1.0))[torch.tensor([0])].to("cuda:1"))
for other in ["cpu", "cuda:1"]:
    try:
        x + torch.ones(4, device=other)
    except RuntimeError as error:
        print(error)
""")
    assert "tensor([2.], device='cuda:1')" in said
    assert "cuda:0 and cpu!" in said and "cuda:0 and cuda:1!" in said


def test_races_between_streams_are_found(run):
    _, trace = run("""
for is_mended in [True, False]:
    x.add_(1)
    if is_mended:
        side.wait_stream(main)
    with side:
        y = x.neg()
    if is_mended:
        main.wait_stream(side)
        y.record_stream(main)
    y.sin()
    del y
    x.cos()
main.wait_stream(side)
""")
    races = [line for line in trace if line.startswith("race")]
    mended = trace[: next(at for at, line in enumerate(trace) if line.startswith("kernel cos"))]
    assert count(mended, "race") == 0
    assert [race.split(" on ")[0] for race in races] == [
        "race: stream 1",
        "race: stream 0",
        "race: memory is freed while stream 0",
    ]


def test_a_download_is_wrong_until_the_host_has_waited(run):
    said, _ = run("""
y = x.to("cpu", non_blocking=True)
print(y.tolist())
main.synchronize()
print(y.tolist())
""")
    assert said.split("\n")[:2] == ["[nan, nan, nan, nan]", "[1.0, 1.0, 1.0, 1.0]"]


def test_waits_copies_and_launches_are_counted(run):
    _, trace = run("""
x.sum().item()
main.synchronize()
x.nonzero()
torch.ones(4).to("cuda")
torch.ones(4).pin_memory().to("cuda", non_blocking=True)
torch.ones(1 << 20).to("cuda", non_blocking=True)
x.cpu()
torch._foreach_neg_([x, x.clone()])
torch._foreach_abs_([x, x.double()])
""")
    # The second wait follows the first with nothing between, and pinned memory costs none.
    assert [count(trace, each) for each in ["wait", "upload", "download"]] == [5, 3, 1]
    assert [count(trace, each) for each in ["kernel _foreach_neg_", "kernel abs"]] == [1, 2]


def test_memory_runs_out_at_the_nth_allocation_or_at_its_size(run):
    code = "for n in range(2, 9): x.neg(), print(n, flush=True)"
    said, _ = run(code, "out_of_memory=4")
    assert said.startswith("2\n3\nTraceback") and "OutOfMemoryError" in said
    said, _ = run("kept = [torch.empty(100_000, device='cuda') for _ in 'abc']", "memory_mb=1")
    assert "CUDA out of memory" in said


def test_an_assertion_fails_every_later_call_and_a_destructor_too(run):
    code = """
x.record_stream(side)
x.neg_()
print("launched", flush=True)
for call in [x.neg_, main.synchronize]:
    try:
        call()
    except RuntimeError as error:
        print(error, flush=True)
del call, x
"""
    said, _ = run(code, "assert=2")
    assert said.startswith("launched\n" + "CUDA error: device-side assert triggered\n" * 2)
    assert "terminate called" in said
