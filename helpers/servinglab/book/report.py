"""A pytest plug-in that shows each failure at once, and ends a run with one count.

It also fails a run that pytest would call green although tests did not run.
"""

import signal
from collections.abc import Iterable
from typing import Any

import pytest

SKIPPED_STEP = "skipped step"  # The name of its property in a JUnit report.
FIRST_LINES, LAST_LINES = 3, 30  # Of a failure, as it happens. The summary shows all of it.


def note_skipped(item: pytest.Item, steps: Iterable[str]) -> None:
    """Count and list the steps of a notebook that this machine cannot run."""
    item.user_properties += [(SKIPPED_STEP, step) for step in steps]


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> None:
    config = session.config
    is_a_worker = hasattr(config, "workerinput")
    if not (is_a_worker or config.option.collectonly or config.option.setuponly):
        config.pluginmanager.register(Report(config.pluginmanager.getplugin("terminalreporter")))


class Report:
    """Follows a run in the process that owns the terminal."""

    def __init__(self, terminal: Any) -> None:
        self.terminal = terminal
        self.finished = 0
        self.skipped_steps: list[str] = []
        self.interrupted = False
        self.last_lines = ""

    def pytest_collectreport(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.failed:
            details = report.longreprtext.splitlines()
            if len(details) > FIRST_LINES + LAST_LINES:
                details[FIRST_LINES:-LAST_LINES] = ["..."]
            self.terminal.write("\n    ".join([f"\nFAILED {report.nodeid}", *details]) + "\n")
            self.terminal.flush()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.pytest_collectreport(report)
        if report.when == "teardown":
            self.finished += 1
            self.skipped_steps += [str(v) for k, v in report.user_properties if k == SKIPPED_STEP]

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest raises subclasses of it to stop early, as after -x.
        self.interrupted = excinfo.type is KeyboardInterrupt

    def pytest_terminal_summary(self) -> None:
        for step in dict.fromkeys(self.skipped_steps):
            self.terminal.write_line(f"NOT ON THIS MACHINE {step}")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        passed, failed = self._count("passed"), self._count("failed", "error")
        skipped = self._count("skipped", "xfailed") + len(self.skipped_steps)
        left = session.testscollected - self.finished
        if self.interrupted:
            session.exitstatus = 128 + signal.SIGINT
        elif not failed and (left or not passed):
            self.last_lines = f"FAILED {left or 'The'} tests did not run\n"
            failed, session.exitstatus = 1, session.exitstatus or pytest.ExitCode.TESTS_FAILED
        self.last_lines += f"{passed} passed, {failed} failed, {skipped} skipped\n"

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self.terminal.write(self.last_lines)

    def _count(self, *outcomes: str) -> int:
        return sum(len(self.terminal.stats.get(outcome, [])) for outcome in outcomes)
