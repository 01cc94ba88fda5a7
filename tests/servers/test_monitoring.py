"""A real Prometheus, and the files in deploy/ put to it."""

import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from app_support import Tiers
from servinglab import (
    BadInputError,
    ServerError,
    deploy_folder,
    pretrained_repository,
    profile,
    run_load,
    start_prometheus,
    start_ray,
    start_vllm,
    synthetic_requests,
)
from servinglab.checks import monitoring as check
from support import eventually

DEPLOY = deploy_folder()
EMPTY = "global: {scrape_interval: 1s}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("scrape_config: []", "line 1: field scrape_config not found"), ("a:\n\tb: 1", "line 2")],
)
def test_a_mistake_in_the_config_is_named(text, cause, tmp_path):
    (tmp_path / "p.yml").write_text(text)
    with pytest.raises(ServerError, match=cause):
        start_prometheus(["prometheus", "--config.file", tmp_path / "p.yml"])


def test_queries_reloads_and_clean_up(tmp_path):
    config = tmp_path / "설정 파일.yml"
    config.write_bytes(b"\xef\xbb\xbf" + EMPTY.replace("\n", "\r\n").encode())
    with start_prometheus(["prometheus", "--config.file", config]) as server:
        login = server.user, server.password
        flags = httpx.get(f"{server.url}/api/v1/status/flags", auth=login).json()["data"]
        assert server.query("1 + 1").tolist() == server.query("vector(2)").tolist() == [2]
        assert server.query("nothing").empty
        now = time.time()
        assert server.query_range("vector(1)", now - 2, now, step=0.5).sum().tolist() == [5]
        with pytest.raises(ServerError, match="parse error"):
            server.query("sum(")
        with pytest.raises(BadInputError, match="rate"):
            server.query("up[5s]")
        config.write_text("globals: {}")
        with pytest.raises(ServerError, match="field globals not found"):
            server.reload()
        config.write_text(EMPTY)
        server.reload()
        assert Path(flags["storage.tsdb.path"]).is_dir()
    assert not Path(flags["storage.tsdb.path"]).exists()


class TritonCounters(BaseHTTPRequestHandler):
    """At /cpu a model has one series. At /gpu that one stays at zero, beside the card's."""

    def do_GET(self):
        lines = []
        for name, step in (("nv_inference_count", 40), ("nv_inference_exec_count", 10)):
            value = step * self.server.scrapes
            if self.path == "/gpu":
                lines.append(f'{name}{{model="sentiment",gpu_uuid="GPU-ab12"}} {value}\n')
            lines.append(f'{name}{{model="sentiment"}} {0 if self.path == "/gpu" else value}\n')
        self.server.scrapes += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write("".join(lines).encode())


@pytest.mark.slow
@pytest.mark.parametrize(("device", "without_sum"), [("cpu", "peaked at 4"), ("gpu", "`sum` them")])
def test_the_batch_size_check_on_a_model_with_several_series(device, without_sum, tmp_path):
    exporter = HTTPServer(("127.0.0.1", 0), TritonCounters)
    exporter.scrapes = 0
    threading.Thread(target=exporter.serve_forever, daemon=True).start()
    job = {"job_name": "triton", "metrics_path": f"/{device}", "scrape_interval": "500ms"}
    job["static_configs"] = [{"targets": [f"127.0.0.1:{exporter.server_port}"]}]
    (tmp_path / "p.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    rows, runs = (f'rate(nv_inference{x}_count{{model="sentiment"}}[5s])' for x in ("", "_exec"))
    try:
        with start_prometheus(["prometheus", "--config.file", tmp_path / "p.yml"]) as server:
            server.wait_for("nv_inference_exec_count >= 60")
            stack = SimpleNamespace(prometheus=server, began=time.time() - 2, ended=time.time() - 1)
            assert "peaked at 4" in check.batch_size(f"sum({rows}) / sum({runs})", stack).message
            assert "upside down" in check.batch_size(f"sum({runs}) / sum({rows})", stack).message
            assert without_sum in check.batch_size(f"{rows} / {runs}", stack).message
    finally:
        exporter.shutdown()
        exporter.server_close()


@pytest.mark.slow
def test_every_panel_and_rule_gets_data_from_the_real_servers(tmp_path, monkeypatch, subtests):
    import ray

    from servinglab.apps.sleepy_service import Sleepy

    monkeypatch.setenv("RAY_enable_metrics_collection", "1")
    monkeypatch.setenv("RAY_metrics_report_interval_ms", "1000")
    models = pretrained_repository(tmp_path / "models", "sentiment")
    tiers = Tiers(models, "--metrics-config", "summary_latencies=true")
    vllm = start_vllm(f"vllm serve {profile().model} --max-model-len 512")
    cluster = start_ray("ray start --head --num-cpus 1", address="")
    cluster.run(Sleepy.bind())
    here = {
        "api:8000": tiers.app.url,
        "triton:8002": tiers.triton.metrics_address,
        "vllm:8000": vllm.url,
        "ray-head:8080": f"127.0.0.1:{ray.nodes()[0]['MetricsExportPort']}",
    }
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "2s"
    for job in config["scrape_configs"]:
        [group] = job["static_configs"]
        group["targets"] = [here[name].removeprefix("http://") for name in group["targets"]]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(DEPLOY / "prometheus/alerts.yml", tmp_path)
    prometheus = start_prometheus(["prometheus", "--config.file", tmp_path / "prometheus.yml"])
    prometheus.wait_for("sum(up) == 4")

    queries = {
        f"{path.stem}: {panel['title']}": target["expr"].replace("$__rate_interval", "2m")
        for path in DEPLOY.glob("grafana/dashboards/*.json")
        for panel in json.loads(path.read_text())["panels"]
        for target in panel["targets"]
        if tiers.triton.in_container or not panel["title"].startswith("GPU")
    }
    [group] = yaml.safe_load((tmp_path / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]:  # With `bool`, a comparison gives 0 where it would give nothing.
        expr = rule["expr"].replace(" > ", " > bool ").replace(" == ", " == bool ")
        queries[rule["alert"]] = expr
    assert len(queries) > 20

    def all_have_data():
        tiers.text()
        tiers.client.post("/ask", json={"text": "No upstream is set.", "regulated": False})
        run_load(vllm, synthetic_requests(2, max_tokens=2), concurrency=2)
        httpx.post(cluster.url, json={})
        answered.update(name for name in queries if prometheus.query(queries[name]).notna().any())
        return answered == queries.keys()

    answered = set()
    eventually(all_have_data, 120)
    for name, promql in queries.items():
        with subtests.test(name):
            assert name in answered, promql
