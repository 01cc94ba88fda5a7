"""Real Uvicorn and Streamlit servers, under the supervisor."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.paths import PACKAGE
from servinglab.servers.flags import Flags
from servinglab.servers.handle import Server
from servinglab.servers.launch import Command, Env, launch
from servinglab.servers.ports import LOOPBACK
from servinglab.servers.supervisor import split_command

__all__ = ["start_streamlit", "start_uvicorn"]

PAGE_FOLDER = PACKAGE / "apps/three_tier/page"


class WebServer(Server):
    """A running server, as `start_uvicorn` and `start_streamlit` return it."""


def start_uvicorn(
    command: str | Sequence[str], *, env: Env = None, name: str = "Uvicorn", quiet: bool = False
) -> WebServer:
    """Run a `uvicorn MODULE:APP` command, and wait until it listens.

    The loopback address and a free port are added to `command`, and `env` adds variables. A
    server of the same `name` is replaced, and `quiet` shows nothing. Returns a handle with `url`,
    `log()` and `stop()`.
    """
    given = Flags(split_command(command))
    given.require_start("uvicorn", then="MODULE:APP")
    given.require_loopback("--host", "--uds", "--fd")
    ports = {"--port": given.wanted_port()}
    return launch(name, uvicorn_command(given.words), WebServer, ports=ports, env=env, quiet=quiet)


def start_streamlit(
    command: str | Sequence[str], *, env: Env = None, name: str = "Streamlit", quiet: bool = False
) -> WebServer:
    """Run a `streamlit run FILE` command, and wait until it listens.

    `env`, `name`, `quiet` and the result are those of `start_uvicorn`. Streamlit sends no usage
    statistics, and does not look up this machine's outside address.
    """
    given = Flags(split_command(command))
    given.require_start("streamlit", "run", then="FILE")
    if not Path(given.words[2]).is_file():  # Streamlit would download a URL, and run that.
        raise BadInputError(_("There is no file {file}.", file=given.words[2]))
    given.require_loopback("--server.address")
    ports = {"--server.port": given.wanted_port("--server.port")}
    run = _on_loopback([str(PAGE_FOLDER / "run.py")], given.words, "--server.address", *ports)
    return launch(name, run, WebServer, ports=ports, env=env, quiet=quiet)


def uvicorn_command(words: list[str]) -> Callable[[int], Command]:
    """What `launch` needs to run these words, which begin with `uvicorn`."""
    return _on_loopback(["-m", "uvicorn"], words, "--host", "--port")


def _on_loopback(
    program: list[str], words: list[str], host_flag: str, port_flag: str
) -> Callable[[int], Command]:
    """Python runs `program` in place of the command's first word."""
    end = words.index("--") if "--" in words else len(words)  # The rest belongs to the script.
    # A wheel such as onnxruntime's would load the system's older one, which then breaks sqlite3.
    preload = {"LD_PRELOAD": f"libstdc++.so.6 {os.environ.get('LD_PRELOAD', '')}".strip()}

    def command(port: int) -> Command:
        shown = [*words[:end], host_flag, LOOPBACK, port_flag, str(port), *words[end:]]
        return Command([sys.executable, "-P", *program, *shown[1:]], preload, shown_as=shown)

    return command
