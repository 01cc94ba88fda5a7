"""Prints what Uvicorn, Streamlit and Prometheus listen on and reach for."""

import json
from pathlib import Path

import httpx
import psutil

import network
from servinglab import start_app, start_prometheus, start_streamlit
from servinglab.servers.web import PAGE_FOLDER

network.switch("192.0.2.1")
Path("prometheus.yml").write_text("{}")
Path("model").mkdir()
Path("model/labels.txt").write_text("a")
with (
    start_app({"APP_TRITON": "127.0.0.1:9", "APP_REPOSITORY": "."}),
    start_streamlit(["streamlit", "run", PAGE_FOLDER / "page.py"]) as page,
    start_prometheus("prometheus --config.file prometheus.yml"),
):
    # An unknown origin is what makes Streamlit look its own addresses up.
    handshake = {"Connection": "Upgrade", "Upgrade": "websocket", "Origin": "http://other.invalid"}
    handshake |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "A" * 22 + "=="}
    status = httpx.get(f"{page.url}/_stcore/stream", headers=handshake).status_code
    bound = [each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"]
print(json.dumps({"bound": bound, "stranger": status, "outside": network.unroutable_attempts()}))
