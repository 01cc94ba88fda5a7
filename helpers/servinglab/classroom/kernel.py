"""A kernel for code that may hang, crash or print without end."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty
from typing import Any, Self

from jupyter_client.manager import KernelManager

from servinglab.servers import registry
from servinglab.servers.processes import Process, descendants, end, identify

LONGEST_MESSAGE = 1000
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class KernelLost(Exception):
    """The kernel ran out of time or died, and can run nothing more."""

    def __init__(self, *, timed_out: bool) -> None:
        self.timed_out = timed_out


@dataclass
class Ran:
    error: str = ""
    status: str = ""  # of the check whose outcome is the code's value
    message: str = ""


class Kernel:
    """Runs in a temporary folder, and leaves no process or file behind."""

    def __enter__(self) -> Self:
        self._family: set[Process] = set()
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="servinglab-grade-"))
            self._manager = KernelManager(
                kernel_name="python3", connection_file=f"{folder}/kernel.json"
            )
            stack.callback(self._end_processes)
            self._start(Path(folder))
            self._client = self._manager.client()
            stack.callback(self._client.stop_channels)
            self._client.start_channels()
            self._client.wait_for_ready(timeout=300)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with _uninterrupted():
            self._cleanup.close()

    def _start(self, folder: Path) -> None:
        (folder / "work").mkdir()
        # A killed kernel removes nothing, so whatever it takes to be temporary goes in our folder.
        variables = os.environ | {"TMPDIR": str(folder), "IPYTHONDIR": str(folder)}
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._manager.start_kernel(cwd=str(folder / "work"), env=variables, **quiet)
        pid = getattr(self._manager.provisioner, "pid", 0)
        self._family = set(filter(None, [identify(pid)]))
        with suppress(OSError):  # If memory runs out, this is the process to lose.
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")

    def _end_processes(self) -> None:
        self._family |= descendants(self._family)
        if self._manager.has_kernel:
            self._manager.shutdown_kernel(now=True)
        # The servers' guardians tidy up after SIGTERM, so they get time for that.
        end(lambda: {p for p in self._family if p.alive()}, grace=registry.GRACE_SECONDS + 2)

    def run(self, code: str, deadline: float) -> Ran:
        request = self._client.execute(
            code, store_history=False, allow_stdin=False, stop_on_error=False
        )
        ran = Ran()
        while time.monotonic() < deadline:
            try:
                message = self._client.get_iopub_msg(timeout=0.5)
            except Empty:
                if not self._manager.is_alive():
                    raise KernelLost(timed_out=False) from None
                self._family |= descendants(self._family)
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            match message["msg_type"], message["content"]:
                case "status", {"execution_state": "idle"}:
                    return ran
                case "error", {"ename": name, "evalue": value}:
                    ran.error = f"{name}: {value}"[:LONGEST_MESSAGE]
                case _, {"metadata": {"servinglab_check": check}, "data": data}:
                    ran.status, ran.message = check["status"], data["text/plain"][:LONGEST_MESSAGE]
        raise KernelLost(timed_out=True)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off Ctrl+C until the block has ended."""
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _frame: received.append(number))
        for number in STOP_SIGNALS
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for first in received[:1]:
            signal.raise_signal(first)
