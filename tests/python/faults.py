"""Failures on request. `TEST_FAULT` is `PLACE ACTION COUNT RANK`."""

import collections
import ctypes
import os
import signal
import sys
import time

PLAN = os.environ.get("TEST_FAULT", "").split()
calls = collections.Counter()


def strike(place, count=None):
    """Without a `count`, this process's calls from that place are counted, from 1."""
    calls[place] += 1
    here = [place, str(calls[place] if count is None else count), os.environ.get("RANK")]
    if PLAN and [PLAN[0], *PLAN[2:]] == here:
        ACTIONS[PLAN[1]]()


def throw():
    raise ValueError("as planned")


def hang_with_the_lock():
    # Calls through `PyDLL` keep the interpreter's lock.
    while True:
        ctypes.PyDLL(None).sleep(1000)


def kill_all_ranks():
    ranks = []
    for task in os.listdir(f"/proc/{os.getppid()}/task"):
        with open(f"/proc/{os.getppid()}/task/{task}/children") as children:
            ranks += map(int, children.read().split())
    for pid in sorted(ranks, key=lambda pid: pid == os.getpid()):
        os.kill(pid, signal.SIGKILL)


ACTIONS = {
    "raise": throw,
    "exit": lambda: sys.exit(3),
    "segfault": lambda: ctypes.string_at(0),
    "hang": hang_with_the_lock,
    "sleep": lambda: time.sleep(1000),
    "kill-all": kill_all_ranks,
    # Slowly, or the few steps that are left might be done before the signal is handled.
    "interrupt": lambda: (os.killpg(0, signal.SIGINT), time.sleep(1)),
}
