"""Where a server's processes really listen. Flags and patches only ask for loopback."""

import os
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from itertools import islice, takewhile

from servinglab.errors import ServerError
from servinglab.i18n import _
from servinglab.servers.processes import Process

WATCH_VARIABLE = "SERVINGLAB_WATCH_LISTENERS"  # has the guardian go on checking after the start
WATCH_SECONDS = 2.0
STOPPED = "Stopped for listening outside loopback:"  # what the guardian then logs
_LISTEN = "0A"


def exposed(processes: Iterable[Process]) -> set[str]:
    """The TCP addresses outside loopback at which these processes listen.

    A container has a network of its own, so what listens inside one is not seen.
    """
    sockets = dict(_outside_loopback())
    held = (file for process in processes for file in _open_files(process)) if sockets else ()
    return {sockets[file] for file in held if file in sockets}


def require_loopback(name: str, processes: Iterable[Process]) -> None:
    if addresses := exposed(processes):
        raise exposure(name, addresses)


def exposure(name: str, addresses: Iterable[str]) -> ServerError:
    return ServerError(
        _(
            "{name} was stopped, because it listened at {addresses}, which other machines can "
            "reach. If your own code or flags open that port, give it the address 127.0.0.1. If "
            "you have upgraded a package, go back to the workbook's version.",
            name=name,
            addresses=", ".join(sorted(addresses)),
        )
    )


class Watch:
    """For a server that opens ports long after its start, as Ray does for each replica."""

    def __init__(self) -> None:
        self._due = 0.0
        self._seen: set[str] = set()

    def still_exposed(self, processes: Iterable[Process]) -> set[str]:
        """The outside addresses that two checks in a row have found.

        An owner that is waiting finds them in between, and can disconnect before the server ends.
        """
        if time.monotonic() < self._due:
            return set()
        self._due = time.monotonic() + WATCH_SECONDS
        earlier, self._seen = self._seen, exposed(processes)
        return earlier & self._seen


def _outside_loopback() -> Iterator[tuple[str, str]]:
    """Each socket that listens outside loopback: its link in /proc/PID/fd, and its address."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            rows = (line.split() for line in islice(lines, 1, None))
            # Linux lists listeners first, and under load the rest is megabytes.
            for row in takewhile(lambda row: row[3] == _LISTEN, rows):
                digits, port = row[1].split(":")
                words = struct.iter_unpack(">I", bytes.fromhex(digits))
                host = ip_address(b"".join(struct.pack("=I", word) for (word,) in words))
                host = getattr(host, "ipv4_mapped", None) or host
                if not host.is_loopback:
                    shown = f"[{host}]" if host.version == 6 else host
                    yield f"socket:[{row[9]}]", f"{shown}:{int(port, 16)}"


def _open_files(process: Process) -> Iterator[str]:
    with suppress(OSError):
        for number in os.listdir(f"/proc/{process.pid}/fd"):
            with suppress(OSError):
                yield os.readlink(f"/proc/{process.pid}/fd/{number}")
