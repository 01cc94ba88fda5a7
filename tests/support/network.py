"""Machines on a network of the test's own. Nothing sent in it can leave."""

import os
import subprocess
import sys

import psutil
import pytest
from pyroute2 import IPRoute

from support import ROOT, eventually

UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
ISOLATED = [UNSHARE[0], "--user", "--map-root-user", *UNSHARE[1:]]


def run_isolated(script, *arguments, cwd, timeout=900):
    """Runs a script from scenarios/ in a network of its own, and returns its output."""
    probe = [*ISOLATED, sys.executable, "-c", "import network; network.switch('192.0.2.1')"]
    folders = ("tests/support", "tests/support/startup", "helpers")
    importable = ":".join(str(ROOT / folder) for folder in folders)
    env = os.environ | {"PYTHONPATH": importable, "HF_HUB_OFFLINE": "1"}
    env = {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
    if (tried := subprocess.run(probe, env=env, capture_output=True, text=True)).returncode:
        pytest.skip(f"needs user and network namespaces: {tried.stderr[-200:]}")
    command = [*ISOLATED, sys.executable, ROOT / "tests/support/scenarios" / script, *arguments]
    done = subprocess.run(
        command, env=env, cwd=cwd, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done.stdout


def switch(address):
    with IPRoute() as routes:
        routes.link("add", ifname="switch", kind="bridge")
    bring_up("switch", address)


def bring_up(interface, address):
    with IPRoute() as routes:
        routes.link("set", ifname="lo", state="up")
        (index,) = routes.link_lookup(ifname=interface)
        routes.addr("add", index=index, address=address, prefixlen=24)
        routes.link("set", index=index, state="up")


def unroutable_attempts():
    """How often anything here has tried an address outside this network."""
    with open("/proc/net/snmp") as counters:
        names, values = (line.split() for line in counters if line.startswith("Ip:"))
    return int(values[names.index("OutNoRoutes")])


class Machine:
    """Its own addresses and its own processes, plugged into the switch."""

    def __init__(self, address):
        self.address = address
        self._holder = holder = psutil.Popen([*UNSHARE, "sleep", "infinity"])
        assert eventually(lambda: [c for c in holder.children() if c.name() == "sleep"])
        self.pid = holder.children()[0].pid
        cable = f"cable{self.pid}"
        with IPRoute() as routes:
            peer = {"ifname": "eth0", "net_ns_pid": self.pid}
            routes.link("add", ifname=cable, kind="veth", peer=peer)
            master = routes.link_lookup(ifname="switch")[0]
            routes.link("set", ifname=cable, master=master, state="up")
        setup = f"import network; network.bring_up('eth0', {address!r})"
        assert self.start([sys.executable, "-c", setup]).wait() == 0

    def start(self, command, **options):
        enter = ["nsenter", f"--target={self.pid}", "--net", "--pid", "--mount", "--wd=."]
        return subprocess.Popen([*enter, *map(str, command)], **options)

    def power_off(self):
        """When a namespace's first process ends, so do all the others in it."""
        psutil.Process(self.pid).kill()
        self._holder.wait()
