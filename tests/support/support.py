import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from servinglab.chapters import named
from servinglab.paths import PACKAGE, write_whole
from servinglab.servers.ports import Port

ROOT = Path(__file__).resolve().parents[2]
CLEANUP_SECONDS = 10


def eventually(condition, seconds=CLEANUP_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def free_port():
    with Port() as port:
        return port.number


def port_is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def all_gone(processes):
    """Judged with psutil, so that the supervisor's own bookkeeping is not the witness."""

    def gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(gone, processes))


def processes_of(server):
    return [psutil.Process(each.pid) for each in server.process.processes()]


def thread_counts(server):
    """The OMP_NUM_THREADS of its processes. One that has renamed itself shows no variables."""
    family = processes_of(server)
    family += [member.parent() for member in family]  # This adds the guardian.
    return {member.environ().get("OMP_NUM_THREADS") for member in family} - {None}


def add_sleepy_model(repository):
    """Returns the command that serves it."""
    tensors = [("input", "seconds"), ("output", "slept")]
    ports = [f'{side} {{ name: "{name}" data_type: TYPE_FP32 dims: 1 }}' for side, name in tensors]
    write_whole(repository / "sleepy/config.pbtxt", f'backend: "python" {" ".join(ports)}')
    write_whole(repository / "sleepy/1/model.py", (PACKAGE / "apps/sleepy_model.py").read_text())
    return ["tritonserver", "--model-repository", repository]


def servinglab(*arguments, **variables):
    return subprocess.run(
        [sys.executable, ROOT / "servinglab", *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )


def part(chapter_name, module):
    """A module of a chapter's folder, such as its `pictures`."""
    return named(chapter_name).load(module)
