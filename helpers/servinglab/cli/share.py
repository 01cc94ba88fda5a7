"""Run one vLLM server, with a key, for a whole class. It runs until Ctrl+C."""

import argparse
import os
import secrets
import time
from contextlib import suppress

from servinglab.errors import ServerError
from servinglab.i18n import _
from servinglab.machine.profiles import profile
from servinglab.servers.ports import Port, port_number

NEEDS_ENVIRONMENT = True
# A notebook that takes a SERVER_URL can count on these settings.
FLAGS = "--max-model-len 2048 --block-size 32 --max-num-seqs 32 --enable-prompt-tokens-details"
MORE_NAMES = ["small", "medium", "large"]  # the models that the gateway asks for by default


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", metavar="N", type=int, help="default: any free one")


def validate(arguments: argparse.Namespace) -> None:
    if arguments.port is not None:
        Port(port_number(arguments.port)).release()


def main(arguments: argparse.Namespace) -> int:
    from servinglab.servers.vllm import start_vllm

    # In the environment, because every user of the machine can read a command line.
    key = os.environ["VLLM_API_KEY"] = os.environ.get("CLASS_SERVER_KEY") or secrets.token_hex(12)
    model = profile().model
    command = ["vllm", "serve", model, *FLAGS.split(), "--served-model-name", model, *MORE_NAMES]
    command += ["--port", str(arguments.port)] if arguments.port else []
    with start_vllm(command, name="class server") as server, suppress(KeyboardInterrupt):
        print(_("Learners set these two variables before they start the workbook:"))
        print(f"CLASS_SERVER_URL={server.url}\nCLASS_SERVER_KEY={key}", flush=True)
        while server.process.running:
            time.sleep(0.5)
        raise ServerError(
            _("The class server has ended. Its log is {log}", log=server.process.log_path)
        )
    return 0
