"""The supervisor against a process tree that does its best to survive."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from servinglab import (
    BadInputError,
    ServerError,
    run_command,
    start_fault_proxy,
    start_prometheus,
    start_ray,
    start_redis,
    start_triton,
)
from servinglab.paths import home
from servinglab.servers import processes, registry
from servinglab.servers.ports import Port
from servinglab.servers.processes import identify
from servinglab.servers.supervisor import Supervised, masked
from support import all_gone, eventually, free_port, servinglab

pytestmark = pytest.mark.usefixtures("private_home")
REAL_HOME = home()

# Ignores SIGTERM, and leaves a grandchild behind in a session of its own.
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
    print("ready", os.getpid(), os.environ["TMPDIR"])
else:
    os.wait()
time.sleep(600)
"""


def start_stubborn(name="stubborn"):
    process = Supervised(name, [sys.executable, "-c", STUBBORN])
    process.wait_until(lambda: "ready" in process.log(), timeout=60)
    orphan = int(process.log().split()[1])

    def recorded():
        saved = registry.read(process._record)
        return saved and identify(orphan) in saved.processes

    assert eventually(recorded)
    family = [psutil.Process(member.pid) for member in process.processes()]
    assert orphan in [member.pid for member in family]
    return process, family


def test_stop_ends_children_that_ignore_it_and_removes_their_files():
    process, family = start_stubborn()
    scratch = Path(process.log().split()[2])
    assert scratch.is_dir()
    process.stop()
    assert all_gone(family)
    assert not scratch.exists()
    assert registry.running() == []


def test_watching_finds_new_descendants_without_reading_other_processes_again(monkeypatch):
    own = processes.OwnDescendants()
    own.now()
    _process, family = start_stubborn()
    read, stat = [], processes._stat
    monkeypatch.setattr(processes, "_stat", lambda pid: read.append(pid) or stat(pid))
    found = {process.pid for process in own.now()}
    assert {member.pid for member in family} <= found
    assert os.getppid() not in {*found, *read}


def test_starting_the_same_name_replaces_only_that_one():
    first = Supervised("web", ["sleep", "600"])
    other = Supervised("other", ["sleep", "600"])
    second = Supervised("web", ["sleep", "600"])
    assert (first.running, other.running, second.running) == (False, True, True)
    first.stop()
    assert second.running


def test_stop_command_ends_ours_even_without_a_guardian_and_spares_the_rest(tmp_path, monkeypatch):
    with monkeypatch.context() as another_learner:
        another_learner.setenv("SERVINGLAB_HOME", str(tmp_path / "theirs"))
        theirs = Supervised("theirs", ["sleep", "600"])
    process, family = start_stubborn()
    os.kill(process._guardian.pid, signal.SIGKILL)
    done = servinglab("stop")
    assert (done.returncode, done.stdout) == (0, "Stopped stubborn.\n")
    assert all_gone(family)
    assert theirs.running


def test_stop_command_spares_a_process_that_reuses_a_recorded_pid():
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            earlier = identify(stranger.pid)._replace(started=1)
            registry.Record("old", "", [earlier], [], "").save(registry.folder() / "old.json")
            (registry.folder() / "damaged.json").write_text("{")
            assert servinglab("stop").stdout == "No server is running.\n"
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_a_server_that_never_answers_is_ended_at_the_timeout():
    process = Supervised("mute", ["sleep", "600"])
    with pytest.raises(ServerError, match="Gave up on mute"):
        process.wait_until(lambda: False, timeout=0.5)
    assert not process.running


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-program"], "No such file"),
        ([sys.executable, "-c", "raise KeyError('the real cause')"], "the real cause"),
        ([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"], "killed from outside"),
    ],
)
def test_a_failing_command_names_its_cause(command, cause):
    with pytest.raises(ServerError) as raised:
        run_command(command)
    assert cause in raised.value.cause


def test_commands_are_not_given_to_a_shell():
    assert run_command("echo '$HOME' ; `id` 한글 *") == "$HOME ; `id` 한글 *"


def test_a_learners_module_does_not_shadow_the_guardians(tmp_path, monkeypatch):
    (tmp_path / "signal.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    assert run_command("echo fine") == "fine"


@pytest.mark.parametrize("command", ["", "echo 'open", ["echo", "a\0b"], ["x" * 100_001]])
def test_unreadable_commands_are_refused(command):
    with pytest.raises(BadInputError):
        run_command(command)


def test_keys_are_hidden_in_the_shown_command():
    shown = masked(["vllm", "--api-key", "k1", "k2", "--port", "1", "--hf_token=k3"])
    assert shown == "vllm --api-key HIDDEN HIDDEN --port 1 --hf_token=HIDDEN"


def test_a_port_is_not_one_that_linux_gives_to_other_sockets():
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    if first < 32768:
        pytest.skip("this machine hands out more ports than Linux does by default")
    for _each in range(100):
        assert not first <= free_port() <= last


def test_a_port_is_held_before_anything_listens_on_it():
    held = Port()
    with pytest.raises(ServerError, match=f"Port {held.number} cannot be used"):
        Port(held.number)
    held.release()
    Port(held.number).release()


def test_a_server_gets_its_last_port_unless_that_is_taken():
    first = Port(server="kept")
    first.release()
    again, other = Port(server="kept"), Port(flag="--other-port", server="kept")
    assert again.number == first.number != other.number
    assert Port(server="kept").number != first.number


def start_empty_prometheus(folder):
    (folder / "prometheus.yml").touch()
    return start_prometheus(["prometheus", "--config.file", folder / "prometheus.yml"])


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(lambda _folder: start_redis(), id="Redis"),
        pytest.param(lambda _folder: start_fault_proxy("http://127.0.0.1:1"), id="fault proxy"),
        pytest.param(start_empty_prometheus, id="Prometheus"),
        pytest.param(
            lambda folder: start_triton(["tritonserver", "--model-repository", folder]),
            id="Triton",
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda _folder: start_ray(address=""), id="Ray", marks=pytest.mark.slow),
    ],
)
def test_a_replaced_server_keeps_its_addresses(start, tmp_path, monkeypatch):
    def addresses(server):
        return [getattr(server, name, None) for name in ("url", "address", "grpc_address")]

    monkeypatch.setenv("SERVINGLAB_HOME", str(REAL_HOME))  # Triton is installed there.
    first = addresses(start(tmp_path))
    with start(tmp_path) as second:
        assert addresses(second) == first
