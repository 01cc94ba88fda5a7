"""Stands between a notebook and one server: OWNER_PID NAME RECORD CLEANUP_JSON COMMAND...

A kernel that is killed cannot clean up, and an API server that is killed leaves its engine
running. So this small process watches both, and ends the whole tree when either goes.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from servinglab.servers import listeners, registry
from servinglab.servers.processes import OwnDescendants, descendants, end, this_process

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
LONGEST_TMPDIR = 40  # Servers put sockets there, and a socket's path has at most 107 bytes.

_prctl = ctypes.CDLL(None).prctl


def end_with_parent() -> None:
    """As a `preexec_fn`, has the child killed when the thread that started it ends."""
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def guard(owner: int, name: str, record_path: Path, cleanup: list[str], command: list[str]) -> int:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: signals.append(number))
    # Orphans now become our children, so a new session or a double fork hides nothing.
    _prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _keep_priority()
    itself = this_process()
    short = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TMPDIR
    scratch = tempfile.mkdtemp(prefix="servinglab-", dir=None if short else "/tmp")
    workspace = os.environ.get(registry.WORKSPACE_VARIABLE, "")
    record = registry.Record(name, scratch, [], cleanup, workspace)
    own = OwnDescendants()
    watch = listeners.Watch() if os.environ.pop(listeners.WATCH_VARIABLE, "") else None
    try:
        server = subprocess.Popen(
            command,
            env=os.environ | {"TMPDIR": scratch},
            preexec_fn=end_with_parent,
        )
        while server.poll() is None and not signals and os.getppid() == owner:
            if (family := {itself, *own.now()}) != set(record.processes):
                record.processes = list(family)
                record.save(record_path)
            if watch and (addresses := watch.still_exposed(family)):
                print(listeners.STOPPED, *sorted(addresses), file=sys.stderr, flush=True)
                break
            _pause(server)
    except OSError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 127
    finally:
        end(lambda: descendants([itself]), grace=registry.GRACE_SECONDS)
        record.tidy()
        record_path.unlink(missing_ok=True)
    status = server.wait()
    _reap_orphans()
    return status if status >= 0 else 128 - status


def _keep_priority() -> None:
    """Linux can schedule each session as a group, which would undo an owner's `nice`."""
    if (niceness := os.nice(0)) > 0:
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(niceness))


def _pause(server: subprocess.Popen[bytes]) -> None:
    for _tick in range(5):
        if server.poll() is None:
            time.sleep(0.05)


def _reap_orphans() -> None:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


if __name__ == "__main__":
    owner, name, path, cleanup, *command = sys.argv[1:]
    sys.exit(guard(int(owner), name, Path(path), json.loads(cleanup), command))
