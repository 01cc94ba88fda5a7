"""The one way in which every server is started."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TypeVar

from servinglab.diagnose import startup
from servinglab.display import card, show
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.servers.handle import Handle
from servinglab.servers.ports import Port
from servinglab.servers.supervisor import Supervised, stop_named

Env = Mapping[str, object] | None
Started = TypeVar("Started", bound=Handle)


@dataclass(frozen=True)
class Command:
    """How to run a server. The fields after `words` mean what they do for `Supervised`."""

    words: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # It may hold keys.
    shown_as: Sequence[str] | None = None
    cleanup: Sequence[str] = ()
    explain: Callable[[str, int], str] = startup.explain


def launch(
    name: str,
    command: Callable[..., Command],
    handle: Callable[[Supervised], Started],
    *,
    ports: Mapping[str, int | None] | None = None,
    env: Env = None,
    quiet: bool = False,
    timeout: float = 300,
) -> Started:
    """Replace any server of this `name` with a new one, and return its handle once it is ready.

    `ports` maps the flag of each port to the number that the user chose, or to None for the one
    that this name last had. The default is one port. `command` is called with the numbers, in
    that order, after the earlier server has ended. The user's `env` wins over the command's own
    variables. `handle` wraps the process, and says when it is ready.

    A start that fails, is interrupted or listens outside loopback leaves nothing running.
    """
    variables = checked_env(env)  # Bad input must not cost the user the running server.
    stop_named(name)
    with ExitStack() as on_failure:
        claims = []
        for flag, wanted in ({"--port": None} if ports is None else ports).items():
            claims.append(Port(wanted, flag, server=name))
            on_failure.callback(claims[-1].release)
        planned = command(*(claim.number for claim in claims))
        began = time.monotonic()
        process = Supervised(
            name,
            planned.words,
            env={**planned.env, **variables},
            ports=claims,
            shown_as=planned.shown_as,
            cleanup=planned.cleanup,
            explain=planned.explain,
        )
        on_failure.callback(process.stop)
        server = handle(process)
        process.wait_until(server.has_started, timeout=timeout)
        server.finish_start()
        server.startup_seconds = time.monotonic() - began
        on_failure.pop_all()
    if not quiet:
        show(lambda: card(server.ready_text(), tone="good", code=process.command))
    return server


def checked_env(env: Env, reserved: Sequence[str] = ()) -> dict[str, str]:
    """A user's `env` with its values as text. A name that matches a `reserved` glob is refused."""
    if not isinstance(env, Mapping | None):
        raise BadInputError(_("`env` maps the names of variables to their values, as a dict does."))
    variables = {str(name): str(value) for name, value in (env or {}).items()}
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            shown = name.partition("=")[0]  # What follows may be a key.
            raise BadInputError(
                _(
                    "`env` cannot set {name!r}. A variable needs a name without `=`, and neither "
                    "its name nor its value may hold NUL.",
                    name=shown,
                )
            )
        if any(fnmatchcase(name, pattern) for pattern in reserved):
            raise BadInputError(
                _(
                    "Leave `{name}` out of `env`. It is set so that the server stays private.",
                    name=name,
                )
            )
    return variables
