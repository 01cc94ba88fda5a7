"""Three machines joined by deploy/ray, serving the KubeRay config. The workbook is then a guest.

Arguments are passed to `servinglab run`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import yaml

import network
from servinglab.paths import PACKAGE
from support import ROOT, eventually

HEAD = "192.0.2.10"
SERVE = f"http://{HEAD}:8000"
GUEST = """
import os, httpx, servinglab
cluster = servinglab.start_ray(ship=["greeting.py"])
cluster.deploy("guest.yaml")
print(cluster.url, httpx.get(cluster.url).text, cluster.replicas("sentiment").node[0], flush=True)
os.kill(os.getpid(), 9)
"""
GREETING = """
from ray import serve

def words():
    return "shipped"

@serve.deployment(ray_actor_options={"runtime_env": {"env_vars": {"OWN": "1"}}})
def greet():
    import greeting, servinglab
    return greeting.words()

app = greet.bind()
"""
# The owner's application has the same name and route.
GUEST_CONFIG = "applications: [{name: sentiment, import_path: 'greeting:app', route_prefix: /}]"


def routes():
    return httpx.get(f"{SERVE}/-/routes").json()


def serving():
    try:
        return httpx.post(f"{SERVE}/classify", json={"text": "Dull."}, timeout=60).is_success
    except httpx.HTTPError:
        return False


def replicas():
    with head.start(["serve", "status"], env=owner, stdout=subprocess.PIPE) as status:
        application = yaml.safe_load(status.stdout)["applications"]["sentiment"]
    return application["last_deployed_time_s"], application["deployments"]["Sentiment"]["status"]


network.switch("192.0.2.1")
head, far, laptop = (network.Machine(f"192.0.2.{number}") for number in (10, 11, 12))
os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a-token-for-this-test"}
Path("image").mkdir()
shutil.copy(PACKAGE / "apps/sentiment.py", "image")
owner = os.environ | {
    "PYTHONPATH": str(Path("image").absolute()),
    "OBJECT_STORE_BYTES": "100000000",
}
owner |= {"HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))}
owner |= {"XDG_CACHE_HOME": str(Path("cache").absolute()), "RAY_enable_worker_prestart": "0"}

with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
    for machine, cpus in ((head, 0), (far, 8), (laptop, 0)):
        script = ["head.sh"] if machine is head else ["worker.sh", HEAD]
        command = [ROOT / "deploy/ray" / script[0], *script[1:], machine.address]
        log = Path(f"{machine.address}.log")
        with log.open("w") as output:
            env = owner | {"NUM_CPUS": str(cpus), "NUM_GPUS": "0", "PYTHONUNBUFFERED": "1"}
            folder = f"--temp-dir={scratch}/{machine.address[-2:]}"
            machine.start([*command, folder], env=env, stdout=output, stderr=output, cwd="image")
        assert eventually(lambda log=log: "runtime started" in log.read_text(), 120), (
            log.read_text()
        )

    manifest = yaml.safe_load((ROOT / "deploy/kuberay/rayservice.yaml").read_text())
    Path("owner.yaml").write_text(manifest["spec"]["serveConfigV2"])
    assert head.start(["serve", "deploy", "owner.yaml"], env=owner).wait() == 0
    assert eventually(serving, 240)
    assert eventually(lambda: replicas()[1] == "HEALTHY", 120)
    before = replicas()

    guest = os.environ | {"RAY_ADDRESS": f"{HEAD}:6379"}
    notebooks = [sys.executable, ROOT / "servinglab", "run", *sys.argv[1:]]
    assert laptop.start(notebooks, env=guest).wait() == 0
    assert routes() == {"/": "sentiment"}

    Path("greeting.py").write_text(GREETING)
    Path("guest.yaml").write_text(GUEST_CONFIG)
    killed = laptop.start(
        [sys.executable, "-c", GUEST], env=guest, stdout=subprocess.PIPE, text=True
    )
    url, answer, node = killed.communicate()[0].split()[-3:]
    assert url.startswith(f"{SERVE}/servinglab-")
    assert (answer, node) == ("shipped", far.address)
    assert eventually(lambda: routes() == {"/": "sentiment"}, 90)
    assert serving()
    assert replicas() == before
    for machine in (head, far, laptop):
        machine.power_off()
print("the owner's application is untouched")
