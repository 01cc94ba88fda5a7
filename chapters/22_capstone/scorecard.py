"""The rules that a design must meet, and the scorecard of a run against them."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from servinglab.display import Output, markdown, show, table
from servinglab.i18n import Later, _


@dataclass(frozen=True)
class Rule:
    name: str
    phase: str
    counts: Later
    at_least: bool
    target: float

    def holds(self, value: float) -> bool:
        return value >= self.target if self.at_least else value <= self.target


_LOST = Later("Tickets with no answer")
RULES = {
    rule.name: rule
    for rule in [
        Rule("routed", "calm", Later("Tickets answered by the right model"), True, 4),
        Rule("answered", "burst", Later("Tickets answered"), True, 20),
        Rule("refused", "burst", Later("Tickets refused at once, with a 503"), True, 8),
        Rule("dropped", "burst", Later("Tickets that failed in any other way"), False, 0),
        Rule("preemptions", "burst", Later("Preemptions in vLLM"), False, 0),
        Rule("tokens_per_step", "burst", Later("Tokens written in each step of vLLM"), True, 3),
        Rule("mean_batch", "burst", Later("Tickets in each batch of Triton"), True, 4),
        Rule("hiccup_lost", "hiccup", _LOST, False, 0),
        Rule("outage_lost", "outage", _LOST, False, 0),
        Rule("outage_calls", "outage", Later("Calls to vLLM for each ticket"), False, 5),
        Rule("blackout_lost", "blackout", _LOST, False, 0),
    ]
}


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard:
    """A run's result: the value `measured` for each rule, and each phase's table of `tickets`."""

    measured: Mapping[str, float]
    tickets: Mapping[str, pd.DataFrame]

    @property
    def missed(self) -> list[str]:
        """The names of the rules that did not hold."""
        return [name for name, value in self.measured.items() if not RULES[name].holds(value)]

    def show(self) -> None:
        """Show a row for each rule."""
        show(self._table)

    def _ipython_display_(self) -> None:
        self.show()

    def _table(self) -> Output:
        held = len(self.measured) - len(self.missed)
        total = _("Rules that held: {held} of {total}", held=held, total=len(self.measured))
        columns = [("", ":-"), (_("Phase"), ":-"), (_("Rule"), ":-")]
        columns += [(_("Measured"), "-:"), (_("Target"), "-:")]
        rows = []
        for name, value in self.measured.items():
            rule = RULES[name]
            cells = ["✓" if rule.holds(value) else "**✗**", f"`{rule.phase}`", rule.counts()]
            cells += [f"{value:.3g}", f"{'≥' if rule.at_least else '≤'} {rule.target:g}"]
            rows.append(cells)
        return markdown(f"**{total}**\n\n{table(columns, rows)}")
