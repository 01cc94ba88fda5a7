import os
from unittest.mock import patch

import pretend_machine
import pytest

from cards import CARDS
from servinglab.machine.cuda import first_report
from support import ROOT


@pytest.fixture(autouse=True, scope="session")
def on_a_pretend_machine(tmp_path_factory):
    """With one T4, the smallest card that `test --gpu` is meant to pass on."""
    variables = pretend_machine.variables(tmp_path_factory.mktemp("machine"), CARDS["T4"])
    variables["PYTHONPATH"] = f"{ROOT / 'helpers'}{os.pathsep}{ROOT / 'tests/support/startup'}"
    with patch.dict(os.environ, variables):
        for name in ("CUDA_VISIBLE_DEVICES", "CC", "CXX", "RAY_ADDRESS", "CLASS_SERVER_URL"):
            os.environ.pop(name, None)
        first_report.cache_clear()
        yield
