"""Servers that open one more port than they were asked to. Prints what became of each."""

import json
import socket
import sys
from pathlib import Path

import psutil

import network
from servinglab import ServerError
from servinglab.servers import listeners
from servinglab.servers.supervisor import Supervised
from support import eventually

# The port belongs to a grandchild, and with a second argument it waits for that file.
SERVER = """
import os, socket, sys, time
host, *signal = sys.argv[1:]
if os.fork() or os.fork():
    time.sleep(600)
while signal and not os.path.exists(signal[0]):
    print("ready")
    time.sleep(0.1)
port = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
port.bind((host, 7000))
port.listen()
print("ready")
time.sleep(600)
"""


def start(*arguments, env=None):
    process = Supervised("web", [sys.executable, "-c", SERVER, *arguments], env=env)
    process.wait_until(lambda: "ready" in process.log(), timeout=60)
    return process


def port_is_open():
    return any(each.laddr.port == 7000 for each in psutil.net_connections())


network.switch("192.0.2.1")
neighbour = socket.create_server(("0.0.0.0", 7001))  # not the server's own
report = {}
for host in sys.argv[1:]:
    try:
        start(host).stop()
        report[host] = "ran"
    except ServerError as error:
        report[host] = str(error)
    assert not port_is_open()
late = start("0.0.0.0", "now", env={listeners.WATCH_VARIABLE: "1"})
Path("now").touch()
assert eventually(lambda: not late.running, 60)
assert not port_is_open()
report["late"] = late.log().splitlines()[-1]
print(json.dumps(report))
