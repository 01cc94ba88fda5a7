"""Why a Serve application is not running, from the messages in its status."""

from servinglab.diagnose import startup
from servinglab.i18n import _


def explain(messages: str) -> str:
    for line in startup.readable(messages):
        if "to be scheduled" in line:
            advice = _("No node has what a replica reserves. Reserve less, or add a node.")
            return f"{advice}\n> {line[: startup.LONGEST_EVIDENCE]}"
    return startup.explain(messages)
