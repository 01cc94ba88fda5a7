"""What another user of the machine can do to our servers: on loopback, any keyless caller."""

import asyncio
import json
import os
import re
import socket
import stat
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import redis
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import zmq
from tritonclient.utils import InferenceServerException, shared_memory

from network import run_isolated
from servinglab import (
    run_perf_analyzer,
    start_prometheus,
    start_redis,
    start_triton,
)
from servinglab.servers import jupyter
from servinglab.servers.ports import listens
from servinglab.servers.supervisor import Supervised
from servinglab.servers.triton import access, triton_private
from servinglab.servers.vllm.container import docker_command
from servinglab.servers.vllm.settings import ServeCommand
from support import add_sleepy_model, eventually, free_port

NOBODY = 65534
CONTROL_CALLS = {
    "load_model": ["sleepy"],
    "unload_model": ["sleepy"],
    "get_model_repository_index": [],
    "get_system_shared_memory_status": [],
    "register_system_shared_memory": ["region", "/absent", 4],
    "unregister_system_shared_memory": [],
    "get_cuda_shared_memory_status": [],
    "update_trace_settings": [None, {"trace_rate": "1"}],
    "update_log_settings": [{"log_verbose_level": 1}],
}


def family_of(server):
    guardian = psutil.Process(server.process._guardian.pid)
    return [guardian, *guardian.children(recursive=True)]


def in_plain_sight(server):
    """What `ps` shows of it, and what a saved notebook may."""
    lines = [Path(f"/proc/{process.pid}/cmdline").read_text() for process in family_of(server)]
    return f"{lines} {server!r} {server.process.command} {server.process.log()}"


def is_private(path):
    return not stat.S_IMODE(os.stat(path).st_mode) & 0o077


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    command = add_sleepy_model(tmp_path_factory.mktemp("models"))
    return start_triton([*command, "--model-control-mode", "explicit", "--load-model", "sleepy"])


@pytest.fixture(params=["http", "grpc"])
def client(request, triton):
    library = getattr(tritonclient, request.param)
    with library.InferenceServerClient(getattr(triton, f"{request.param}_address")) as opened:
        yield opened


@pytest.fixture
def regions(triton):
    if triton.in_container:
        pytest.skip("a container has shared memory of its own")
    triton.load("sleepy")
    mapped = {area.path for process in family_of(triton) for area in process.memory_maps()}
    return [path for path in mapped if path.startswith("/dev/shm/") and os.path.exists(path)]


def test_tritons_shared_memory_is_private(regions):
    assert regions
    assert all(map(is_private, regions))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_can_read_neither_tritons_requests_nor_its_keys(triton, regions):
    def reads(path):
        done = subprocess.run(["head", "-c1", path], user=NOBODY, group=NOBODY, capture_output=True)
        return done.returncode == 0

    assert reads("/proc/version")
    environments = [f"/proc/{process.pid}/environ" for process in family_of(triton)]
    assert not any(map(reads, [*regions, *environments, triton.process.log_path]))


def test_tritons_keys_are_on_no_command_line(triton):
    seen = in_plain_sight(triton)
    assert "--http-restricted-api" in seen
    assert triton_private.NOT_HIDDEN not in seen
    assert [key in seen for key in triton.control_headers.values()] == [False, False]


@pytest.mark.parametrize("method", CONTROL_CALLS)
def test_triton_refuses_control_without_the_key(client, method):
    with pytest.raises(InferenceServerException, match="restricted"):
        getattr(client, method)(*CONTROL_CALLS[method])
    assert client.is_model_ready("sleepy")


def test_triton_refuses_a_wrong_key_and_takes_its_own(triton):
    index = f"{triton.url}/v2/repository/index"
    wrong = dict.fromkeys(triton.control_headers, triton_private.PREFIX + "0")
    assert httpx.post(index, headers=wrong).status_code == 403
    assert httpx.post(index, headers=triton.control_headers).json()[0]["name"] == "sleepy"


def test_an_authorized_client_controls_triton_and_shares_memory_with_it(triton, client):
    own_headers = {"lesson": "12"}
    triton.authorize(client).load_model("sleepy", headers=own_headers)
    assert own_headers == {"lesson": "12"}
    if triton.in_container:
        return
    key = f"/servinglab-test-{os.getpid()}"
    region = shared_memory.create_shared_memory_region("mine", key, 4)
    try:
        assert is_private(f"/dev/shm{key}")
        client.register_system_shared_memory("mine", key, 4)
        assert "mine" in str(client.get_system_shared_memory_status())
        client.unregister_system_shared_memory("mine")
    finally:
        shared_memory.destroy_shared_memory_region(region)


def test_an_asynchronous_client_can_be_authorized(triton):
    async def index():
        async with tritonclient.grpc.aio.InferenceServerClient(triton.grpc_address) as client:
            return await triton.authorize(client).get_model_repository_index()

    assert asyncio.run(index()).models[0].name == "sleepy"


def test_inference_needs_no_key(triton):
    body = {"inputs": [{"name": "seconds", "datatype": "FP32", "shape": [1], "data": [0]}]}
    reply = httpx.post(f"{triton.url}/v2/models/sleepy/infer", json=body)
    assert np.array_equal(reply.json()["outputs"][0]["data"], [0])


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_perf_analyzer_is_given_the_key_for_shared_memory(triton, protocol):
    if triton.in_container:
        pytest.skip("a container has shared memory of its own")
    address = getattr(triton, f"{protocol}_address")
    flags = "--shared-memory system --input-data zero --request-count 5"
    table = run_perf_analyzer(f"perf_analyzer -m sleepy -i {protocol} -u {address} {flags}")
    assert table["Inferences/Second"].iloc[0] > 0


def test_a_commands_own_restriction_is_kept_and_hidden():
    theirs = {"http": ["trace,inference:admin=s3cret"], "grpc": []}
    flags = access.restrictions({"http": 1, "grpc": 2}, theirs)
    assert flags.shown_as[1::2] == [
        "trace,inference:admin=HIDDEN",
        "model-repository,shared-memory,logging:control-key=HIDDEN",
        "model-repository,shared-memory,trace,logging:control-key=HIDDEN",
    ]
    assert flags.env[flags.words[1]] == theirs["http"][0]


@pytest.mark.parametrize("refused", [False, True])
def test_the_launcher_passes_the_key_and_the_exit_code_and_says_if_it_cannot_hide(refused):
    fault = "launcher.PTRACE_TRACEME = launcher.SECCOMP_MODE_FILTER = -1" if refused else "pass"
    launcher = "import triton_private as launcher"
    script = f"import sys; {launcher}; {fault}; sys.exit(launcher.run(sys.argv[1:]))"
    program = ["sh", "-c", 'echo "$1"; cat /proc/$$/cmdline; exit 7', "sh", "PRIVATE_ARGUMENT_0"]
    env = os.environ | {"PRIVATE_ARGUMENT_0": "s3cret", "PYTHONPATH": str(access.LAUNCHER.parent)}
    done = subprocess.run(
        [sys.executable, "-c", script, *program], env=env, capture_output=True, text=True
    )
    received, command_line = done.stdout.splitlines()
    assert (done.returncode, received) == (7, "s3cret")
    assert ("s3cret" in command_line) == refused
    assert done.stderr.count(triton_private.NOT_HIDDEN) == 2 * refused


def test_redis_wants_the_password_that_only_its_url_holds(capsys):
    with start_redis() as server:
        with redis.Redis.from_url(server.url) as owner:
            owner.set("answer", "regulated")
            password = owner.get_connection_kwargs()["password"]
            assert owner.get("answer") == b"regulated"
        with (
            redis.Redis.from_url(f"redis://{server.address}") as stranger,
            pytest.raises(redis.AuthenticationError),
        ):
            stranger.get("answer")
        assert password not in in_plain_sight(server) + capsys.readouterr().out


def test_prometheus_wants_a_password_and_keeps_its_data_private(tmp_path, capsys):
    (tmp_path / "p.yml").write_text("{}")
    command = f"prometheus --config.file {tmp_path}/p.yml --storage.tsdb.path {tmp_path}/data"
    with start_prometheus(command) as server:
        query = f"{server.url}/api/v1/query?query=1"
        logins = [None, (server.user, "guess"), (server.user, server.password)]
        assert [httpx.get(query, auth=login).status_code for login in logins] == [401, 401, 200]
        seen = in_plain_sight(server)
        assert server.password not in seen + capsys.readouterr().out
        assert is_private(re.search(r"--web.config.file=(\S+?)/web.yml", seen)[1])
        assert is_private(tmp_path / "data/wal")


@pytest.mark.parametrize(
    ("flags", "left", "variables"),
    [
        ("--api-key k --port 1", "--port 1", {"VLLM_API_KEY": "k"}),
        ("--api_key=k= --hf-token t", "", {"VLLM_API_KEY": "k=", "HF_TOKEN": "t"}),
        ("--api-key old --seed=1 --api-key k", "--seed=1", {"VLLM_API_KEY": "k"}),
        ("--hf-token --seed -1", "--hf-token --seed -1", {}),
        ("--api-key a b", "--api-key a b", {}),
    ],
)
def test_vllms_keys_move_from_the_command_to_variables(flags, left, variables):
    public, keys = ServeCommand(f"vllm serve m {flags}".split()).without_secrets()
    assert (public.words[3:], keys) == (left.split(), variables)


def test_vllms_container_gets_its_key_by_name():
    given = ServeCommand(["vllm", "serve", "m", "--api-key", "s3cret"])
    command = docker_command(given, 1, "c", given.user_variables(None))
    assert "VLLM_API_KEY" in command
    assert "s3cret" not in command


def test_a_kernels_outputs_need_its_key_and_the_browser_is_given_no_token(private_home, tmp_path):
    port, runtime, opened = free_port(), tmp_path / "runtime", tmp_path / "opened"
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" > {opened}\n')
    browser.chmod(0o700)
    env = {"JUPYTER_TOKEN": "s3cret", "JUPYTER_RUNTIME_DIR": str(runtime), "BROWSER": str(browser)}
    env |= jupyter.prepare_settings(tmp_path, "en")
    command = jupyter.command(tmp_path, Path("none.ipynb"), port=port, browser=True)
    lab = Supervised("JupyterLab", command, env=env)
    lab.wait_until(lambda: listens(port), timeout=180)
    httpx.post(f"http://127.0.0.1:{port}/api/kernels?token=s3cret", timeout=120).raise_for_status()
    kernel = json.loads(next(runtime.glob("kernel-*.json")).read_text())
    with zmq.Context() as context, context.socket(zmq.SUB) as own, context.socket(zmq.SUB) as other:
        own.curve_publickey, own.curve_secretkey = zmq.curve_keypair()
        own.curve_serverkey = kernel["curve_publickey"].encode()
        for subscriber in (other, own):
            subscriber.linger = 0
            subscriber.subscribe(b"")
            subscriber.connect(f"tcp://127.0.0.1:{kernel['iopub_port']}")
        # A kernel greets only the first subscriber to a topic, and JupyterLab also takes b"".
        for subscriber, topic in ((other, b"other"), (own, b"own")):
            subscriber.subscribe(topic)
        assert own.poll(120_000)
        assert not other.poll(500)
    assert eventually(lambda: opened.exists() and opened.read_text())
    assert ("s3cret" in opened.read_text()) == jupyter.under_wsl()
    lab.stop()


def test_a_server_that_listens_outside_loopback_is_stopped(tmp_path):
    expected = {"127.0.0.1": "", "127.0.0.2": "", "0.0.0.0": "0.0.0.0", "192.0.2.1": "192.0.2.1"}
    if socket.has_ipv6 and Path("/proc/net/if_inet6").exists():
        expected |= {"::1": "", "::ffff:127.0.0.1": "", "::": "[::]"}
    report = json.loads(run_isolated("listeners.py", *expected, cwd=tmp_path).splitlines()[-1])
    for host, shown in expected.items():
        stopped = f"web was stopped, because it listened at {shown}:7000, "
        assert report[host].startswith(stopped if shown else "ran")
    assert report["late"] == "Stopped for listening outside loopback: 0.0.0.0:7000"
