"""Prints what a local cluster listens on and reaches for, on a machine with an outside address."""

import json
import os
import socket
import sys

import grpc
import httpx
import psutil

import network
from servinglab import run_command, start_ray


def call_without_token(port):
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        call = channel.unary_unary("/ray.serve.ASGIService/HandleRequest")
        return call.future(b"", timeout=30).code().name


network.switch("192.0.2.1")
with start_ray("ray start --head --num-cpus 0 --include-dashboard true", address="") as cluster:
    from servinglab.apps.sleepy_service import Sleepy

    cluster.add_node("ray start --num-cpus 1")
    cluster.run(Sleepy.bind())
    httpx.post(cluster.url, json={}).raise_for_status()
    run_command("serve status")
    # A second notebook, which finds this cluster through RAY_ADDRESS.
    run_command([sys.executable, "-c", "import servinglab; servinglab.start_ray()"])
    sockets = psutil.net_connections("inet")
    commands = {process.pid: " ".join(process.cmdline()) for process in psutil.process_iter()}
    listening = [each for each in sockets if each.status == "LISTEN"]
    replicas = [each.laddr.port for each in listening if "ServeReplica" in commands[each.pid]]
    report = {
        "token_in_ps": os.environ["RAY_AUTH_TOKEN"] in str(commands),
        "replica_without_token": sorted(map(call_without_token, replicas)),
        "bound": [each.laddr.ip for each in sockets if each.status in ("LISTEN", "NONE")],
        "contacted": [each.raddr.ip for each in sockets if each.raddr],
        "dashboard_without_token": httpx.get(f"{cluster.dashboard_url}/api/jobs/").status_code,
    }
report["outside_attempts"] = network.unroutable_attempts()
socket.socket().connect_ex(("198.51.100.1", 9))  # There is no route, so nothing is sent.
report["after_one_of_ours"] = network.unroutable_attempts()
print(json.dumps(report))
