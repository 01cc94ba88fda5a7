"""Several learners: on one machine, and on one server."""

import os
import re
import subprocess
import sys
import threading

import pytest

from servinglab import run_load, start_vllm, synthetic_requests
from servinglab.book.execute import execute, load
from servinglab.chapters import select
from servinglab.errors import ServerError
from servinglab.servers.registry import WORKSPACE_VARIABLE
from servinglab.servers.supervisor import Supervised
from support import ROOT, eventually, servinglab

LEARNER = """
import time, servinglab
redis = servinglab.start_redis()
print(redis.url, flush=True)
while redis.process.running:
    time.sleep(0.1)
"""


def test_stop_ends_only_one_learners_servers(private_home, tmp_path):
    folders = [str(tmp_path / name) for name in ("하나", "dua")]
    learners = [
        subprocess.Popen(
            [sys.executable, "-c", LEARNER],
            env=os.environ | {WORKSPACE_VARIABLE: folder, "PYTHONPATH": str(ROOT / "helpers")},
            stdout=subprocess.PIPE,
        )
        for folder in folders
    ]
    try:
        assert len({learner.stdout.readline() for learner in learners}) == 2
        unsure = servinglab("stop", **{WORKSPACE_VARIABLE: ""})
        assert (unsure.returncode, "--workspace" in unsure.stderr) == (2, True)
        assert servinglab("stop", **{WORKSPACE_VARIABLE: folders[0]}).stdout.count("Stopped") == 1
        assert eventually(lambda: learners[0].poll() is not None)
        assert learners[1].poll() is None
        assert servinglab("stop", "--workspace", folders[1]).stdout.count("Stopped") == 1
    finally:
        for learner in learners:
            learner.kill()
            learner.communicate()


@pytest.mark.slow
def test_labs_pass_on_a_class_server_while_others_use_it(monkeypatch):
    shared = Supervised("share", [sys.executable, str(ROOT / "servinglab"), "share"])
    shared.wait_until(lambda: "CLASS_SERVER_KEY=" in shared.log(), timeout=900)
    given = dict(re.findall(r"^(CLASS_SERVER_\w+)=(\S+)", shared.log(), re.MULTILINE))
    with pytest.raises(ServerError, match="CLASS_SERVER_KEY"):
        start_vllm("", url=given["CLASS_SERVER_URL"])
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    server, over = start_vllm("", url=given["CLASS_SERVER_URL"]), threading.Event()

    def classmate():
        while not over.wait(0.5):
            run_load(server, synthetic_requests(1, prompt_tokens=4, max_tokens=2), concurrency=1)

    (others := threading.Thread(target=classmate)).start()
    try:
        for chapter in select(["00", "02"]):
            done = execute(load(chapter, "solution", "en"))
            done.raise_if_failed()
            assert "flags are not applied" in str(done.notebook)
    finally:
        over.set()
        others.join()
    assert shared.running
