"""Loopback ports that no two learners are given at once."""

import secrets
import socket

from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _

LOOPBACK = "127.0.0.1"
# Above Ray's usual worker ports, and below those that Linux hands to any socket that asks:
# one of those can be gone before a slow server has bound it.
PORTS = range(20_000, 32_000)


class Port:
    """A claim on a port, from before its server listens until `release`.

    vLLM sets SO_REUSEPORT, so two servers given one port would both start and share its traffic.
    The claim is an abstract socket: every user sees it, and it goes when its process does.
    """

    def __init__(self, wanted: int | None = None, flag: str = "--port") -> None:
        for _attempt in range(1 if wanted else 50):
            self._claim = socket.socket(socket.AF_UNIX)
            self.number = wanted or secrets.choice(PORTS)
            try:
                _try_binding(self.number)
                self._claim.bind(f"\0servinglab-port-{self.number}")
                return
            except OSError as error:
                self._claim.close()
                reason = error.strerror
        raise ServerError(
            _(
                "Port {port} cannot be used: {reason}. Leave out `{flag}` to get a free one, or "
                "stop the program that holds it.",
                port=wanted or 0,
                reason=reason,
                flag=flag,
            )
        )

    def release(self) -> None:
        self._claim.close()


def port_number(port: int | str) -> int:
    if not (str(port).isdecimal() and 0 < int(port) < 2**16):
        raise BadInputError(_("A port is a number from 1 to 65535, not {port!r}.", port=port))
    return int(port)


def listens(port: int) -> bool:
    """A log is no proof: JupyterLab, for one, prints its address before it binds the port."""
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def _try_binding(number: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((LOOPBACK, number))
