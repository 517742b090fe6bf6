"""A crash costs no work, and the resumed run ends with the same bits."""

import socket
import time
from pathlib import Path

from answers import FRAGILE, SMALL_BUCKETS
from lab import digits, distance, weights

STEP = 30


def crash_and_resume(lab, action, rank=0, **launch):
    """Gives the failure, once the resumed run has matched an unbroken one."""
    experiment = digits(model=FRAGILE, optimizers={"adam": {}}, launch=SMALL_BUCKETS | launch)
    fault = {"hook": "step", "step": STEP, "action": action, "rank": rank}
    failed = lab.run(experiment, faults=[fault], status="failed")
    resumed = lab.command("resume", failed["run_dir"])
    assert distance(weights(resumed), weights(lab.run(experiment))) == 0
    return failed["failure"]


def a_killed_worker_is_rescued_from_the_snapshot(lab):
    failure = crash_and_resume(lab, "kill")
    assert failure["signal"] == 9 and failure["saved_step"] is not None, failure


def a_survivor_over_gloo_saves_every_step(lab):
    failure = crash_and_resume(lab, "kill", rank=1, processes=2, backend="gloo")
    assert (failure["rank"], failure["saved_step"]) == (1, STEP - 1), failure


def out_of_memory_saves_every_step(lab):
    failure = crash_and_resume(lab, "fill_device")
    assert "memory" in failure["message"] and failure["saved_step"] == STEP - 1, failure


def gpu_a_lost_context_falls_back_on_the_snapshot(lab):
    failure = crash_and_resume(lab, "bad_index")
    assert "device-side assert" in failure["message"], failure
    assert failure["saved_step"] is not None, failure


def over_nccl(lab, experiment, run_dir, faults=(), status="completed"):
    """Two nodes on one GPU, which NCCL accepts if it takes them for two hosts."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        master = f"127.0.0.1:{free.getsockname()[1]}"
    arguments = [
        "run",
        experiment,
        "--resume",
        "--run-dir",
        run_dir,
        "--nodes=2",
        "--master",
        master,
    ]
    variables = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "INFO"}
    nodes = [
        lab.start(*arguments, "--node-rank", node, faults=faults, NCCL_HOSTID=node, **variables)
        for node in "01"
    ]
    try:
        return lab.finish(nodes[0], status)
    finally:
        lab.finish(nodes[1], None)


def gpu_two_ranks_over_nccl_match_one(lab):
    experiment = digits(model=FRAGILE | {"plain": True}, launch=SMALL_BUCKETS)
    two = over_nccl(lab, lab.write(experiment), "two")
    log = Path(two["run_dir"], "logs/rank-0.log").read_text()
    assert two["world_size"] == 2 and "nranks 2" in log, log[-2000:]
    gap = distance(weights(two), weights(lab.run(experiment)))
    assert gap < 1e-4, gap
    return f"{gap:.0e} away"


def gpu_a_failed_peer_aborts_nccl(lab):
    launch = SMALL_BUCKETS | {"stall_timeout": "10s"}
    experiment = lab.write(digits(model=FRAGILE, launch=launch))
    unbroken, remarks = weights(over_nccl(lab, experiment, "unbroken")), []
    for action in ["kill", "hang"]:
        fault = {"hook": "step", "step": STEP, "rank": 1}
        faults = [fault | {"action": "sleep", "amount": 500}, fault | {"action": action}]
        failure = over_nccl(lab, experiment, action, faults, "failed")["failure"]
        assert (failure["rank"], failure["saved_step"]) == (1, STEP - 1), failure
        if action == "hang":
            waited = time.time() - (lab.folder / "held").stat().st_mtime
            remarks.append(f"a hang ended {waited:.0f} s after it began, with a timeout of 10 s")
        assert distance(weights(over_nccl(lab, experiment, action)), unbroken) == 0
    return ", ".join(remarks)


CHECKS = [
    gpu_a_failed_peer_aborts_nccl,
    gpu_two_ranks_over_nccl_match_one,
    a_killed_worker_is_rescued_from_the_snapshot,
    a_survivor_over_gloo_saves_every_step,
    gpu_a_lost_context_falls_back_on_the_snapshot,
]
