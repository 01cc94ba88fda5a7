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


def this_process() -> Process:
    itself = identify(os.getpid())
    assert itself is not None
    return itself


def descendants(ancestors: Iterable[Process]) -> set[Process]:
    pids = _below([process.pid for process in ancestors if process.alive()], _children(_pids()))
    return set(filter(None, map(identify, pids)))


class OwnDescendants:
    """For asking several times a second: a process that is someone else's is read only once."""

    def __init__(self) -> None:
        self._others: set[int] = set()

    def now(self) -> set[Process]:
        pids = _pids() - {os.getpid()}
        self._others &= pids
        children = _children(pids - self._others)
        self._others |= _below([0, *self._others], children)
        return set(filter(None, map(identify, _below([os.getpid()], children))))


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


def _pids() -> set[int]:
    return {int(entry) for entry in os.listdir("/proc") if entry.isdigit()}


def _children(pids: Iterable[int]) -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid in pids:
        if fields := _stat(pid):
            children.setdefault(int(fields[1]), []).append(pid)
    return children


def _below(parents: list[int], children: dict[int, list[int]]) -> set[int]:
    """Empties `parents`, and takes what it finds out of `children`."""
    found: set[int] = set()
    while parents:
        family = children.pop(parents.pop(), [])
        parents += family
        found.update(family)
    return found


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the name, which may itself hold spaces."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []
