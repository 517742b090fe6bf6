"""The processes that read a rank's batches ahead. Each is a fork, with all the datasets."""

import collections
import mmap
import os
import pickle
import select
import signal
import socket
import warnings
from collections.abc import Callable
from typing import IO, Any, NamedTuple, NoReturn

import torch

from . import transport
from .failures import Described, describe
from .host import Host, Table

# How often a rank that waits looks at what its loader is doing.
LOOK_EVERY_S = 0.05
COLLATING = -1
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP]


class Request(NamedTuple):
    dataset: int
    rows: tuple[int, ...]
    seeds: tuple[int, ...]


class Failed(NamedTuple):
    rows: list[int]
    message: str
    backtrace: str


Load = Callable[[Request, Callable[[int | None], None]], Any]


class Loaders:
    def __init__(self, host: Host, launch: Table) -> None:
        self.host = host
        self.count = min(host.threads, 4) if launch["loaders"] == "auto" else launch["loaders"]
        self.depth = self.count and self.count + 1
        self.datasets: list[Load] = []
        self.processes: list[Loader] = []
        # What each phase of each dataset will ask for, since validation interrupts training.
        self.wanted: dict[tuple[int, bool], list[Request]] = {}
        self.assigned: dict[Request, Loader] = {}
        self.ready: dict[Request, IO[bytes]] = {}

    def add(self, load: Load) -> int:
        self.datasets.append(load)
        return len(self.datasets) - 1

    def read(self, wanted: list[Request], is_training: bool) -> Any:
        """Gives the first, and starts on the others. A failure waits until its batch is due."""
        due = wanted[0]
        if not self.count:
            return self.datasets[due.dataset](
                due, lambda row: self.host.reading(list(due.rows) if row is None else [row], 0)
            )
        while len(self.processes) < self.count:
            self.processes.append(Loader(self.host, self.datasets))
        for request in wanted:
            if request not in self.assigned:
                self.assigned[request] = min(self.processes, key=lambda each: len(each.queue))
                self.assigned[request].send(request)
        while due not in self.ready:
            self.ready.update([self.assigned[due].receive()])
        result = transport.read(self.ready[due])
        self.wanted[due.dataset, is_training] = wanted[1:]
        for request in self.ready.keys() - set().union(*self.wanted.values()):
            del self.assigned[request]
            self.ready.pop(request).close()
        if isinstance(result, Failed):
            self.host.reading(result.rows, 0)
            raise Described(result.message, result.backtrace)
        return result


class Loader:
    def __init__(self, host: Host, datasets: list[Load]) -> None:
        self.host = host
        self.queue: collections.deque[Request] = collections.deque()
        # The sample that it is reading. It is shared memory, so it outlives a segfault.
        self.row = memoryview(mmap.mmap(-1, 8)).cast("q")
        self.row[0] = COLLATING
        self.socket, theirs = socket.socketpair()
        # Python warns of the worker's threads, none of which holds a lock that a loader takes.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if self.pid == 0:
            self.serve(theirs, datasets)
        theirs.close()
        self.answers = select.poll()
        self.answers.register(self.socket, select.POLLIN)

    def current_rows(self, request: Request) -> list[int]:
        row = self.row[0]
        return list(request.rows) if row == COLLATING else [row]

    def serve(self, channel: socket.socket, datasets: list[Load]) -> NoReturn:
        def reading(row: int | None) -> None:
            self.row[0] = COLLATING if row is None else row

        try:
            self.host.die_with_parent()
            self.socket.close()
            # The rank needs its batch to finish the step that a signal lets it finish.
            for each in STOP_SIGNALS:
                signal.signal(each, signal.SIG_IGN)
            torch.set_num_threads(1)
            requests = channel.makefile("rb")
            while True:
                request = pickle.load(requests)
                try:
                    file = transport.write(datasets[request.dataset](request, reading))
                except BaseException as error:
                    file = transport.write(
                        Failed(self.current_rows(request), *describe(error)[1:3])
                    )
                with file:
                    socket.send_fds(channel, [b"."], [file.fileno()])
        finally:
            os._exit(1)

    def send(self, request: Request) -> None:
        self.queue.append(request)
        try:
            self.socket.sendall(pickle.dumps(request))
        except ConnectionError:
            # `receive` tells of its death, once that matters.
            pass

    def receive(self) -> tuple[Request, IO[bytes]]:
        request, named = self.queue.popleft(), None
        while not self.answers.poll(LOOK_EVERY_S * 1000):
            if (rows := self.current_rows(request)) != named:
                self.host.reading(named := rows, self.pid)
        try:
            descriptors = socket.recv_fds(self.socket, 1, 1)[1]
        except ConnectionError:
            descriptors = []
        if not descriptors:
            raise self.death(request)
        return request, open(descriptors[0], "rb")

    def death(self, request: Request) -> Described:
        self.host.reading(self.current_rows(request), 0)
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        end = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        work = "making a batch" if self.row[0] == COLLATING else f"reading sample {self.row[0]}"
        hint = ", probably for lack of memory" if code == -signal.SIGKILL else ""
        return Described(f"a loader {end} while {work}{hint}", is_signal=code < 0)
