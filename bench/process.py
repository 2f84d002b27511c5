"""Running the programs that are measured."""

import os
import select
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, Iterator, Sequence, Union

from bench.model import Failure

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ["RDMANIC_BUILD"])
PEERS = Path(os.environ["RDMANIC_PEERS"])
LOCAL = f"local=bench{os.getpid()}"
TIMEOUT_SECONDS = 60.0

_cores = sorted(os.sched_getaffinity(0))
CLIENT_CPU, SERVER_CPU = _cores[0], _cores[1 % len(_cores)]

Command = Sequence[Union[str, int, float, Path]]


class Job:
    """A process in the background."""

    def __init__(self, command: Command) -> None:
        self.argv = [str(argument) for argument in command]
        self._log = tempfile.TemporaryFile()
        try:
            self.process = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except OSError as error:
            raise Failure(f"cannot run {self.argv[0]}: {error.strerror}") from error

    def read_output(self) -> str:
        """Returns the stdout and stderr that the process has written so far."""
        log = self._log.fileno()
        return os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")

    def make_failure(self, reason: str) -> Failure:
        return Failure(f"{shlex.join(self.argv)} {reason}:\n{self.read_output()[-2000:].rstrip()}")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if ready():
                return
            time.sleep(0.01)
        raise self.make_failure(f"exited, or was not ready within {TIMEOUT_SECONDS:g} s")

    def wait_for_text(self, text: str) -> None:
        self.wait_until(lambda: text in self.read_output())

    def wait_for_port(self, port: int) -> None:
        """Waits until a socket listens on TCP `port` in this job's network namespace."""

        def is_listening() -> bool:
            try:
                tables = Path(f"/proc/{self.process.pid}/net").glob("tcp*")
                lines = [line for table in tables for line in table.read_text().splitlines()]
            except OSError:  # the process has exited, which wait_until() reports
                return False
            sockets = map(str.split, lines)
            return any(
                fields[1].endswith(f":{port:04X}") and fields[3] == "0A" for fields in sockets
            )

        self.wait_until(is_listening)

    def finish(self) -> str:
        """Waits for the process and returns its output. Raises Failure unless it exits with 0."""
        # Popen.wait() with a timeout polls, which would preempt the measured programs.
        if self.process.poll() is None:
            with open(os.pidfd_open(self.process.pid)) as exit_event:
                if not select.select([exit_event], [], [], TIMEOUT_SECONDS)[0]:
                    raise self.make_failure(f"timed out after {TIMEOUT_SECONDS:g} s")
        if status := self.process.wait():
            raise self.make_failure(f"exited with status {status}")
        return self.read_output()

    def stop(self) -> None:
        for signal_number in signal.SIGTERM, signal.SIGKILL:
            if self.process.poll() is None:
                os.killpg(self.process.pid, signal_number)
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(5)


@contextmanager
def run_in_background(command: Command) -> Iterator[Job]:
    job = Job(command)
    try:
        yield job
    finally:
        job.stop()


def run_command(command: Command) -> str:
    """Returns the output of a command that must succeed."""
    with run_in_background(command) as job:
        return job.finish()


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def use_other_build(directory: Path) -> Iterator[None]:
    """Gives the programs that start meanwhile the libraries and the shim of that build."""
    libraries = [directory / "lib/core/librdmanic.so", directory / "lib/nvmet/librdmanic-nvmet.so"]
    variables = {
        "LD_PRELOAD": ":".join(str(library) for library in libraries if library.exists()),
        "PATH": f"{directory / 'app'}:{os.environ['PATH']}",
    }
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original)


def describe_peer(name: str, package: str, environment: str = "openmpi") -> str:
    """Returns `name` with the installed version of that conda package, as in "UCX 1.22"."""
    records = (PEERS / environment / "conda-meta").glob(f"{package}-[0-9]*.json")
    return " ".join([name, *(record.name.split("-")[1].rpartition(".")[0] for record in records)])
