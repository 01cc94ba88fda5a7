"""A real vLLM, started from a real kernel, leaves nothing behind however it ends."""

import os
import signal
from contextlib import suppress

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from servinglab import profile
from support import all_gone, eventually, free_port, port_is_free, servinglab


def is_engine(process):
    return "EngineCor" in process.name()


class Notebook:
    def __init__(self, folder):
        self.manager, self.client = start_new_kernel(cwd=folder)
        self.pid = self.manager.provisioner.pid
        self.port = free_port()
        command = f"vllm serve {profile().model} --max-model-len 256 --port {self.port}"
        imports = "from servinglab import run_load, start_vllm, synthetic_requests"
        self.start_cell = f"{imports}\nserver = start_vllm({command!r})"

    def run(self, code):
        reply = self.client.execute(code, reply=True, timeout=600)["content"]
        assert reply["status"] == "ok", reply

    def interrupt_once_running(self, code, running):
        self.client.execute(code)
        assert eventually(running, 120)
        self.family = psutil.Process(self.pid).children(recursive=True)
        self.manager.interrupt_kernel()

    def api_server(self):
        def listens(process):
            return any(link.laddr.port == self.port for link in process.net_connections())

        return next(filter(listens, self.family))


@pytest.fixture
def notebook(private_home, tmp_path):
    opened = Notebook(tmp_path)
    yield opened
    opened.client.stop_channels()
    opened.manager.shutdown_kernel(now=True)


def interrupt_a_load(notebook):
    def connected():
        links = psutil.Process(notebook.pid).net_connections()
        return sum(bool(link.raddr) and link.raddr.port == notebook.port for link in links) >= 4

    load = "run_load(server, synthetic_requests(9999, max_tokens=200), concurrency=4)"
    notebook.interrupt_once_running(load, connected)


ENDINGS = {
    "interrupted cell": interrupt_a_load,
    "kernel restart": lambda notebook: notebook.manager.restart_kernel(),
    "kill -9 of the kernel": lambda notebook: os.kill(notebook.pid, signal.SIGKILL),
    "kill -9 of the API server": lambda notebook: notebook.api_server().kill(),
    "stop command": lambda notebook: servinglab("stop"),
}


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_is_left_after(ending, notebook):
    notebook.run(notebook.start_cell)
    notebook.family = psutil.Process(notebook.pid).children(recursive=True)
    assert any(map(is_engine, notebook.family))
    assert not port_is_free(notebook.port)
    ENDINGS[ending](notebook)
    assert eventually(lambda: all_gone(notebook.family) and port_is_free(notebook.port))


def test_nothing_is_left_after_interrupting_the_start(notebook):
    def engine_is_held():
        # A stopped engine never becomes ready, so the start cannot end before the interrupt.
        family = psutil.Process(notebook.pid).children(recursive=True)
        with suppress(psutil.NoSuchProcess):
            for engine in filter(is_engine, family):
                engine.suspend()
                return True
        return False

    notebook.interrupt_once_running(notebook.start_cell, engine_is_held)
    assert len(notebook.family) >= 3
    assert eventually(lambda: all_gone(notebook.family) and port_is_free(notebook.port))


@pytest.mark.slow
def test_running_the_start_cell_again_replaces_the_server_and_stop_leaves_nothing(notebook):
    notebook.run(notebook.start_cell)
    first = psutil.Process(notebook.pid).children(recursive=True)
    notebook.run("import openai; client = openai.OpenAI(base_url=server.url + '/v1', api_key='x')")
    notebook.run(notebook.start_cell.replace(f" --port {notebook.port}", ""))
    assert all_gone(first)
    notebook.run("client.api_key = server.api_key; assert client.models.list().data")
    notebook.run("assert run_load(server, synthetic_requests(1), concurrency=1).ok.all()")
    second = psutil.Process(notebook.pid).children(recursive=True)
    assert any(map(is_engine, second))
    notebook.run("server.stop()")
    assert eventually(lambda: all_gone(second) and port_is_free(notebook.port))
