"""Polling until something is ready, with progress and a time limit."""

import time
from collections.abc import Callable

from servinglab.display import Progress
from servinglab.errors import ServerError
from servinglab.i18n import _


def wait(
    name: str,
    ready: Callable[[], bool],
    timeout: float,
    *,
    status: Callable[[], str] | None = None,
    error: Callable[[str], ServerError] = ServerError,
    interval: float = 0.2,
) -> None:
    """Call `ready` until it is true. With a `status`, a line of progress shows what that returns.

    After `timeout` seconds, this raises what `error` makes of the sentence that says so.
    """
    began = time.monotonic()
    with Progress() as progress:
        while not ready():
            waited = time.monotonic() - began
            if waited > timeout:
                raise error(_("Gave up on {name} after {seconds:g} s.", name=name, seconds=timeout))
            if status:
                progress.update(f"{name}, {waited:.0f} s  {status()}")
            time.sleep(interval)
