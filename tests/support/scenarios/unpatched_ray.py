"""A local cluster whose replicas escape `ray_loopback.py`, as they could after an upgrade."""

import json

import psutil
import pytest

import network
from servinglab import ServerError, start_ray
from servinglab.servers.ray.command import PRIVATE

network.switch("192.0.2.1")
PRIVATE["RAY_preload_python_modules"] = "json"
cluster = start_ray("ray start --head --num-cpus 1", address="")
with pytest.raises(ServerError) as raised:
    from servinglab.apps.sleepy_service import Sleepy

    cluster.run(Sleepy.bind())
listening = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
print(json.dumps({"error": str(raised.value), "listening": listening}))
