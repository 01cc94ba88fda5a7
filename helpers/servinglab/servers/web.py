"""Real Uvicorn and Streamlit servers, under the supervisor."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from servinglab.display import card, show
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.paths import PACKAGE
from servinglab.servers.flags import Flags
from servinglab.servers.handle import Server
from servinglab.servers.ports import LOOPBACK, Port, listens
from servinglab.servers.supervisor import Supervised, split_command, stop_named

PAGE_FOLDER = PACKAGE / "apps/three_tier/page"
START_SECONDS = 300


class WebServer(Server):
    """A running server, as `start_uvicorn` and `start_streamlit` return it."""

    def __repr__(self) -> str:
        return f"<WebServer at {self.url}>"


def start_uvicorn(
    command: str | Sequence[str],
    *,
    env: Mapping[str, object] | None = None,
    name: str = "Uvicorn",
    quiet: bool = False,
) -> WebServer:
    """Run a `uvicorn` command with these extra variables, and wait until it listens.

    The loopback address and a free port are added. A server of the same `name` is stopped first.
    """
    return launch_uvicorn(command, env, name, quiet=quiet)


def launch_uvicorn(
    command: str | Sequence[str],
    env: Mapping[str, object] | None,
    name: str,
    *,
    quiet: bool,
    cleanup: Sequence[str] = (),
) -> WebServer:
    given = Flags(split_command(command))
    if given.words[0] != "uvicorn" or len(given.words) < 2:
        raise BadInputError(_("The command must begin with `{start}`.", start="uvicorn MODULE:APP"))
    given.require_loopback("--host", "--uds", "--fd")
    program = [sys.executable, "-P", "-m", "uvicorn"]
    return _start(name, program, given, ("--host", "--port"), env, quiet, cleanup)


def start_streamlit(
    command: str | Sequence[str],
    *,
    env: Mapping[str, object] | None = None,
    name: str = "Streamlit",
    quiet: bool = False,
) -> WebServer:
    """Run a `streamlit run` command, as `start_uvicorn` does. Nothing is reported or looked up."""
    given = Flags(split_command(command))
    if given.words[:2] != ["streamlit", "run"] or len(given.words) < 3:
        raise BadInputError(_("The command must begin with `{start}`.", start="streamlit run FILE"))
    if not Path(given.words[2]).is_file():  # Streamlit would download a URL, and run that.
        raise BadInputError(_("There is no file {file}.", file=given.words[2]))
    given.require_loopback("--server.address")
    program = [sys.executable, "-P", str(PAGE_FOLDER / "run.py")]
    return _start(name, program, given, ("--server.address", "--server.port"), env, quiet)


def _start(
    name: str,
    program: Sequence[str],
    given: Flags,
    listening: tuple[str, str],
    env: Mapping[str, object] | None,
    quiet: bool,
    cleanup: Sequence[str] = (),
) -> WebServer:
    host_flag, port_flag = listening
    wanted = given.wanted_port(port_flag)
    stop_named(name)
    port = Port(wanted, port_flag, server=name)
    # What follows `--` belongs to the script.
    end = given.words.index("--") if "--" in given.words else len(given.words)
    ours = [host_flag, LOOPBACK, port_flag, str(port.number)]
    words = [*given.words[:end], *ours, *given.words[end:]]
    variables = {variable: str(value) for variable, value in (env or {}).items()}
    # A wheel such as onnxruntime's would load the system's older one, which then breaks sqlite3.
    variables.setdefault("LD_PRELOAD", f"libstdc++.so.6 {os.environ.get('LD_PRELOAD', '')}".strip())
    process = Supervised(
        name, [*program, *words[1:]], env=variables, ports=[port], shown_as=words, cleanup=cleanup
    )
    process.wait_until(lambda: listens(port.number), timeout=START_SECONDS)
    server = WebServer(f"http://{LOOPBACK}:{port.number}", process)
    if not quiet:
        show(lambda: card(_("Ready at {url}", url=server.url), tone="good", code=process.command))
    return server
