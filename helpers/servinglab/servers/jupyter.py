"""JupyterLab on loopback, in the learner's language, with nothing that calls home."""

import json
import os
import shlex
import sys
from pathlib import Path

from servinglab.machine.hardware import under_wsl
from servinglab.paths import home, write_whole
from servinglab.servers.ports import LOOPBACK

_LOCALES = {"en": "en", "ko": "ko_KR", "id": "id_ID"}
# JupyterLab wraps long lines of output in the middle of a word.
_STYLE = ".jp-OutputArea .jp-OutputArea-output pre { word-break: normal }\n"
# A terminal opens in the workspace, where there is no `./servinglab`.
_LAUNCHER = '#!/bin/sh\nexec "$SERVINGLAB_PREFIX/bin/python" -P -m servinglab "$@"\n'


def command(workspace: Path, page: Path, *, port: int | None, browser: bool) -> list[str]:
    shell = shlex.quote(os.environ.get("SHELL") or "sh")
    return [
        *(sys.executable, "-P", "-m", "jupyterlab", f"--ip={LOOPBACK}"),
        f"--ServerApp.root_dir={workspace}",
        f"--LabApp.default_url=/lab/tree/{page}",
        "--LabApp.custom_css=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        # The file keeps the token out of `ps`, but a Windows browser cannot open one in WSL2.
        f"--ServerApp.use_redirect_file={not under_wsl()}",
        # Otherwise any user of the machine can subscribe to a kernel's code and outputs.
        "--MappingKernelManager.transport_encryption=auto",
        # Unless it is named, the shell may start as a login shell, which resets PATH.
        f"--ServerApp.terminado_settings=shell_command={shell}",
        *([f"--port={port}", "--ServerApp.port_retries=0"] if port else []),
        *([] if browser else ["--no-browser"]),
        *(["--allow-root"] if os.geteuid() == 0 else []),
    ]


def prepare_settings(workspace: Path, language: str) -> dict[str, str]:
    """Write settings apart from the user's own Jupyter. Returns the variables that select them."""
    folder = home() / "jupyter"
    settings = folder / "settings" / language
    defaults = {
        "translation-extension/plugin": {"locale": _LOCALES[language]},
        "notebook-extension/tracker": {"codeCellConfig": {"lineWrap": True}},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    }
    for plugin, values in defaults.items():
        path = settings / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        if not path.exists():
            write_whole(path, json.dumps(values))
    if not (style := folder / "config/custom/custom.css").exists():
        write_whole(style, _STYLE)
    if not os.access(launcher := folder / "bin/servinglab", os.X_OK):
        write_whole(launcher, _LAUNCHER)
        launcher.chmod(0o755)
    return {
        "PATH": f"{launcher.parent}{os.pathsep}{os.environ['PATH']}",
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTERLAB_SETTINGS_DIR": str(settings),
        "JUPYTERLAB_WORKSPACES_DIR": str(workspace / ".open-tabs" / language),
    }
