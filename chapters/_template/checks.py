"""Checks for lab NN. Each `_("...")` is translated in ko.json and id.json."""

import math
from collections.abc import Callable

from servinglab.checks.outcome import call, compare, exercise, number
from servinglab.i18n import _


@exercise
def replicas_needed(function: Callable[[float, float, int], int], lab_rate: float) -> str:
    # Every argument varies, and one case fits exactly, so that no constant or shortcut passes.
    for rate, latency, slots in ((30, 2.5, 8), (12, 2, 6), (3, 0.5, 16), (lab_rate, 4, 5)):
        right = math.ceil(rate * latency / slots)
        answer = number(call(function, rate, latency, slots))
        round_up = _("Part of a replica cannot run. Round up.")
        mistakes = {
            rate * latency / slots: round_up,
            rate * latency // slots: round_up,
            math.ceil(rate / slots): _("A request holds its slot for `latency` seconds."),
        }
        otherwise = _("You gave {answer:g}. How many requests are in flight?", answer=answer)
        compare(answer, right, mistakes, otherwise)
    return _("You can now size a service from its rate and its latency.")
