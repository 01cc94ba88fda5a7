"""The Compose and Grafana files. They are validated here, and have never been run."""

import json
import re
from pathlib import Path

import pytest
import yaml

from servinglab import ServerError, deploy_folder, run_command
from servinglab.apps.three_tier.api.settings import Settings
from servinglab.machine import docker
from support import ROOT

DEPLOY = deploy_folder()
VARIABLES = {"MODEL_REPOSITORY": "/srv/my models", "GRAFANA_PASSWORD": "for-this-test"}


def compose(*files, **variables):
    options = [word for file in ("compose.yaml", *files) for word in ("-f", DEPLOY / file)]
    command = ["docker-compose", *options, "config", "--format", "json"]
    return json.loads(run_command(command, env=VARIABLES | variables))["services"]


@pytest.fixture(scope="module")
def services():
    return compose()


def test_only_loopback_is_published_and_triton_is_not(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert "ports" not in services["triton"]


def test_the_tiers_name_each_other_and_real_settings(services):
    api = services["api"]["environment"]
    assert api["APP_TRITON"] == "triton:8001"
    assert services["page"]["environment"]["APP_API_URL"] == "http://api:8000"
    assert {name.removeprefix("APP_").lower() for name in api} <= set(Settings.model_fields)


def test_no_deployment_lowers_a_limit_of_the_service(services):
    """A lesson may shrink one to show a refusal quickly. What gets deployed has the defaults."""
    limits = {"APP_DEADLINE_S", "APP_ATTEMPTS", "APP_MOST_IN_FLIGHT", "APP_UPSTREAM_DEADLINE_S"}
    script = (ROOT / "chapters/15_three_tier_app/project/start.sh").read_text()
    assert not limits & {*services["api"]["environment"], *re.findall(r"APP_\w+", script)}
    assert Settings.model_fields["deadline_s"].default >= 30


def test_every_file_that_it_names_exists(services):
    build = services["api"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    assert Path(build["additional_contexts"]["deploy"], "requirements.txt").is_file()
    assert Path(build["context"]).with_name(services["page"]["command"][1].split("/")[0]).is_dir()
    mounts = [m["source"] for name in ("prometheus", "grafana") for m in services[name]["volumes"]]
    assert [Path(source).is_dir() for source in mounts if source.startswith("/")] == [True] * 3


def test_there_is_no_default_password():
    with pytest.raises(ServerError, match="GRAFANA_PASSWORD"):
        compose(GRAFANA_PASSWORD="")


@pytest.mark.parametrize(("chosen", "card"), [("", "0"), ("GPU-ab12", "GPU-ab12")])
def test_the_gpu_file_gives_triton_one_card(chosen, card):
    triton = compose("compose.gpu.yaml", TRITON_GPU=chosen)["triton"]
    assert triton["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert triton["environment"]["CUDA_VISIBLE_DEVICES"] == card


@pytest.mark.parametrize("chosen", ["", docker.BLACKWELL_IMAGE])
def test_tritons_image_is_the_workbooks_unless_one_is_named(chosen):
    assert compose(SERVINGLAB_TRITON_IMAGE=chosen)["triton"]["image"] == (chosen or docker.IMAGE)


def test_the_kuberay_image_takes_pytorch_without_cuda():
    text = (DEPLOY / "kuberay/Dockerfile").read_text()
    first, *others = [line.split() for line in re.findall(r"pip install (.*)", text)]
    [torch] = re.findall(r"^torch==\S+", (ROOT / "requirements/gpu.txt").read_text(), re.M)
    assert f"{torch}+cpu" in first  # Only the CPU index has such a version.
    assert first[first.index("--index-url") + 1].endswith("/whl/cpu")
    assert [word for words in others for word in words if "torch" in word] == []


def test_no_query_expects_a_single_series_for_a_triton_model():
    """On a GPU a model's counters can have a series with a `gpu_uuid`, beside one without."""
    board = json.loads((DEPLOY / "grafana/dashboards/triton.json").read_text())
    [group] = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    queries = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
    queries += [rule["expr"] for rule in group["rules"]]
    joined = r"(sum|max) by \(\w+\) \((rate\()?nv_inference"
    assert [query for query in queries if "nv_inference" in re.sub(joined, "", query)] == []


def test_the_image_pins_what_the_workbook_tests():
    pinned = re.findall(r"^([\w-]+)\S*(==\S+)", (DEPLOY / "app/requirements.txt").read_text(), re.M)
    tested = (ROOT / "requirements/cpu.txt").read_text()
    assert len(pinned) > 10
    assert [name for name, version in pinned if f"\n{name}{version} " not in tested] == []


def test_every_panel_uses_the_provisioned_source(services):
    folder = DEPLOY / "grafana/provisioning"
    [source] = yaml.safe_load((folder / "datasources/prometheus.yaml").read_text())["datasources"]
    [provider] = yaml.safe_load((folder / "dashboards/serving.yaml").read_text())["providers"]
    assert provider["options"]["path"] in [m["target"] for m in services["grafana"]["volumes"]]
    boards = [json.loads(path.read_text()) for path in DEPLOY.glob("grafana/dashboards/*.json")]
    assert {p["datasource"]["uid"] for board in boards for p in board["panels"]} == {source["uid"]}
