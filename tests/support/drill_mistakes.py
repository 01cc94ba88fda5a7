"""Plausible mistakes in the drills."""

from servinglab import diagnose_log
from servinglab.drills.cases import CASES
from servinglab.drills.drill import _unmet_need
from servinglab.i18n import speaking

SAME, OTHER = "same reason", "another way"
# Plausible edits of the broken config, what the check says, and the cause that then shows.
MISTAKES = {
    "summariser": [("1.0", "0.95", "was not started", None)] * bool(_unmet_need(CASES["flagship"])),
    "policy-bot": [
        ("max_tokens=200", "max_tokens=199", SAME, "prompt-too-long"),
        ("* 18", "* 1", "read only", None),
    ],
    "shop-chat": [
        ("print(client.completions", "# (", "no request", None),
        ('os.environ["MODEL"]', '"smollm"', SAME, "model-not-served"),
    ],
    "nightly-report": [("X-API-Key", "Authorization", SAME, "unauthorized-key")],
    "help-desk": [("96M", "1G", "budget is fixed", None)],
    "contract-reader": [("131072", "4096", OTHER, None)],
    "new-worker": [("$OLD_HEAD", "192.0.2.1:6379", "addresses in the ticket", None)],
    "greeter": [("bind()", 'bind("Hello")', "lacks `Welcome`", None)],
    "price-list": [('":memory:")', '":memory:", check_same_thread=False)', SAME, None)],
    "spam-filter": [(', "num_gpus": 1', "", OTHER, "resources-unavailable")],
    "search-index": [("300e6", "400e6", SAME, "node-out-of-memory")],
    "dashboard": [("TRITON_HTTP", "TRITON_GRPC", OTHER, "datatype-mismatch")],
    "credit-score": [("/v1", "/1.0", "fails", None)],
    "risk-score": [("[ -1, 4 ]", "[ 4 ]", OTHER, "shape-mismatch")],
    "backfill": [
        ("input__0", "features", OTHER, "batch-too-large"),
        ("[table]", "[]", "0 of 20", None),
    ],
    "score-page": [("[]", '["*"]', "stranger.example", None)],
    "order-form": [("data=", "json=", OTHER, "request-validation-422")],
    "account-page": [
        ('["*"],', '["*"], allow_headers=["*"], allow_credentials=True,', "from", None)
    ],
}


def name_the_cause_and_mend_wrongly(drill):
    first_log = drill.log
    assert diagnose_log(first_log).causes[:1] == [CASES[drill.name].cause], first_log
    for old, new, said, cause in MISTAKES.get(drill.name, []):
        drill.log = first_log
        assert old in drill.config
        verdict = drill.check(drill.config.replace(old, new))
        with speaking("en"):
            message = verdict.message
        assert (verdict.status, drill.fixed, said in message) == ("wrong", False, True), message
        assert cause is None or diagnose_log(verdict.log).causes[0] == cause, verdict.log
