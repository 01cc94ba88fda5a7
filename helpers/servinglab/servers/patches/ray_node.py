"""Ray's own command line, kept on loopback. Runs as a script: ray_node.py start FLAGS...

The supervisor gives each node a temporary folder of its own, and removes it afterwards.
"""

import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

if __name__ == "__main__":
    scratch = Path(os.environ["TMPDIR"])
    # Ray hands Python's path to a shell unquoted, so a space in it stops workers from starting.
    if shlex.quote(sys.executable) != sys.executable and not (scratch / "env").exists():
        (scratch / "env").symlink_to(sys.prefix)
        python = scratch / "env/bin" / Path(sys.executable).name
        os.execv(python, [str(python), "-P", *sys.argv])
    # Without this file in HOME, Ray asks cloud metadata addresses which provider it runs on.
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ["HOME"] = str(scratch)

    from ray._private import ray_constants
    from ray.scripts import scripts

    # Ray listens on every interface unless it is in the single-machine mode that it has for
    # laptops. Several nodes work in that mode, and only this command's own check refuses them.
    joinable = SimpleNamespace(**vars(ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    vars(scripts)["ray_constants"] = joinable
    # No flag leaves out the server for `ray://` clients, which would take a fixed port.
    vars(scripts)["get_ray_client_dependency_error"] = ImportError
    sys.argv = ["ray", *sys.argv[1:], "--temp-dir", str(scratch / "ray")]
    scripts.main()
