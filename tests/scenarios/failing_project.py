"""Starts the project in the given folder, which must end by itself, and prints its output."""

import os
import subprocess
import sys

import network

network.switch("192.0.2.1")
env = {name: value for name, value in os.environ.items() if not name.startswith("SERVINGLAB")}
env |= {"PYTHONPATH": "", "PYTHON_ENV": sys.prefix}
env["RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT"] = "1"
assert subprocess.run([f"{sys.argv[1]}/start.sh"], env=env, stderr=subprocess.STDOUT).returncode
