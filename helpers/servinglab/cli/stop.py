"""End the servers that this workbook started, and no others."""

import argparse

from servinglab.i18n import _
from servinglab.servers import registry

NEEDS_ENVIRONMENT = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(arguments: argparse.Namespace) -> int:
    stopped = registry.stop_all()
    for record in stopped:
        print(_("Stopped {name}.", name=record.name))
    if not stopped:
        print(_("No server is running."))
    return 0
