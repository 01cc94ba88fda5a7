"""Where Ray listens and what it contacts, and the workbook as a guest on someone's cluster."""

import json

import pytest
from huggingface_hub import snapshot_download

from network import run_isolated
from servinglab.apps.sentiment import MODEL
from servinglab.machine.models import MODEL_FILES

pytestmark = pytest.mark.slow

LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1"}


def test_a_local_cluster_binds_and_contacts_only_loopback(tmp_path):
    report = json.loads(run_isolated("local_cluster.py", cwd=tmp_path).splitlines()[-1])
    assert len(report["bound"]) > 10
    assert set(report["bound"]) <= LOOPBACK
    assert set(report["contacted"]) <= LOOPBACK
    assert report["dashboard_without_token"] == 401
    # The other port is Ray's own, which has no such method.
    assert report["replica_without_token"] == ["UNAUTHENTICATED", "UNIMPLEMENTED"]
    assert not report["token_in_ps"]
    assert report["outside_attempts"] == 0
    assert report["after_one_of_ours"] > 0


def test_a_cluster_is_stopped_if_the_loopback_patch_has_no_effect(tmp_path):
    report = json.loads(run_isolated("unpatched_ray.py", cwd=tmp_path).splitlines()[-1])
    assert report["error"].startswith("Ray was stopped, because it listened at ")
    assert report["listening"] == []


def test_a_guest_ships_its_code_and_removes_only_its_own_applications(tmp_path):
    snapshot_download(MODEL, allow_patterns=MODEL_FILES, ignore_patterns="onnx/*")
    output = run_isolated("shared_cluster.py", "06", "-p", "QUICK", "true", cwd=tmp_path)
    assert "the owner's application is untouched" in output
