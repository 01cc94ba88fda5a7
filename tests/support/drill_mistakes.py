"""Tries the wrong fixes that a chapter's answers.toml lists for a drill."""

import tomllib

from servinglab import diagnose_log, profile
from servinglab.drills.cases import by_chapter, case_named
from servinglab.i18n import speaking
from servinglab.paths import read_source


def wrong_fixes(name):
    [chapter] = (each for each, cases in by_chapter().items() if case_named(name) in cases)
    written = tomllib.loads(read_source(chapter.source / "answers.toml"))
    fixes = written.get(name, {}).get("wrong-fix", [])
    assert all(fix.keys() <= {"old", "new", "hint", "cause", "profile"} for fix in fixes)
    return [fix for fix in fixes if fix.get("profile") in (None, profile().name)]


def name_the_cause_and_mend_wrongly(drill):
    first_log = drill.log
    assert diagnose_log(first_log).causes[:1] == [case_named(drill.name).cause], first_log
    for fix in wrong_fixes(drill.name):
        drill.log = first_log
        assert fix["old"] in drill.config
        verdict = drill.check(drill.config.replace(fix["old"], fix["new"]))
        with speaking("en"):
            said = verdict.message
        assert (verdict.status, drill.fixed, fix["hint"] in said) == ("wrong", False, True), said
        if "cause" in fix:
            assert diagnose_log(verdict.log).causes[0] == fix["cause"], verdict.log
