import os
import stat
from unittest.mock import patch

import pytest
from hypothesis import settings

from cards import Card, write_nvidia_smi
from servinglab.machine.cuda import first_report
from servinglab.machine.probes import cpu_dtype
from servinglab.servers.supervisor import stop_owned

pytest.register_assert_rewrite("lab_attempts")
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
os.environ["SERVINGLAB_LANG"] = "en"

PATIENT_FILES = ("architecture", "blocks", "build", "deploy", "diagnose", "export", "gpu_settings")
PATIENT_FILES += ("notebooks", "plan", "plots", "quantize", "vllm_failures", "workflows")
PATIENT_FILES += ("capstone", "handout", "packaging", "workspace")
STARTING_VARIABLES = {}


def pytest_sessionstart():
    STARTING_VARIABLES.update(os.environ)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_").startswith(PATIENT_FILES):
            item.add_marker("patient")


@pytest.fixture(autouse=True, scope="module")
def nothing_outlives_a_module():
    yield
    stop_owned()


@pytest.fixture
def starting_variables():
    """Hides the variables that imports and earlier tests have set, so that no kernel gets them."""
    with patch.dict(os.environ, STARTING_VARIABLES, clear=True):
        yield


@pytest.fixture
def private_home(tmp_path, monkeypatch):
    """An empty SERVINGLAB_HOME, so that a test's `stop` cannot reach anyone's real servers."""
    monkeypatch.setenv("SERVINGLAB_DTYPE", cpu_dtype())
    monkeypatch.setenv("SERVINGLAB_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    return tmp_path / "home"


@pytest.fixture
def install_program(tmp_path, monkeypatch):
    """Writes a script into `tmp_path`, and puts that folder first on the PATH."""

    def install(name, script):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(stat.S_IRWXU)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    return install


@pytest.fixture
def panel(monkeypatch):
    """The controls and the picture of the widget that a test shows."""
    import ipywidgets

    shown, box = [], ipywidgets.VBox
    monkeypatch.setattr(ipywidgets, "VBox", lambda children: box(shown.extend(children) or shown))
    return shown


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Installs an `nvidia-smi` that prints the given text, or reports the given cards."""

    def install(*report, status=0):
        program = tmp_path / "bin/nvidia-smi"
        program.parent.mkdir(exist_ok=True)
        if isinstance(report[0], Card):
            write_nvidia_smi(program.parent, *report)
        else:
            script = f"#!/bin/sh\ncat <<'END'\n{report[0]}\nEND\nexit {status}\n"
            program.write_bytes(os.fsencode(script))
        program.chmod(stat.S_IRWXU)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
        for name in ("SERVINGLAB_PROFILE", "CUDA_VISIBLE_DEVICES"):
            monkeypatch.delenv(name, raising=False)
        first_report.cache_clear()

    yield install
    first_report.cache_clear()
