"""Processes by identity. A pid alone is not one, because Linux reuses them."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    started: int  # clock ticks since boot

    def alive(self) -> bool:
        return identify(self.pid) == self

    def command_line(self) -> bytes:
        with suppress(OSError):
            return Path(f"/proc/{self.pid}/cmdline").read_bytes()
        return b""

    def send(self, number: int) -> None:
        if self.alive():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


def identify(pid: int) -> Process | None:
    """The running process with this pid, if there is one."""
    fields = _stat(pid)
    # A process whose first thread has ended shows as a zombie while the others hold its memory.
    if not fields or (fields[0] in "ZX" and int(fields[17]) <= 1):
        return None
    return Process(pid, int(fields[19]))


def descendants(ancestors: Iterable[Process]) -> set[Process]:
    children: dict[int, list[int]] = {}
    for entry in os.listdir("/proc"):
        if entry.isdigit() and (fields := _stat(int(entry))):
            children.setdefault(int(fields[1]), []).append(int(entry))
    found = set()
    waiting = [process.pid for process in ancestors if process.alive()]
    while waiting:
        for pid in children.pop(waiting.pop(), []):
            waiting.append(pid)
            if process := identify(pid):
                found.add(process)
    return found


def end(find: Callable[[], set[Process]], *, grace: float) -> None:
    """Ask the processes to stop, and kill those that have not after `grace` seconds."""
    for process in find():
        process.send(signal.SIGTERM)
    began = time.monotonic()
    while (left := find()) and time.monotonic() < began + grace + 5:
        if time.monotonic() > began + grace:
            for process in left:
                process.send(signal.SIGKILL)
        time.sleep(0.05)


def memory_bytes(processes: Iterable[Process]) -> int:
    """Their proportional set size, which counts shared pages once."""
    total = 0
    for process in processes:
        with suppress(OSError, IndexError):
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += int(rollup.partition("\nPss:")[2].split()[0]) * 1024
    return total


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the name, which may itself hold spaces."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []
