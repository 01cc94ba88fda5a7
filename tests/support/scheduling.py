"""A pytest plug-in that tells xdist how many workers to start, and what each may take.

A file's tests stay together, so that its servers start once. So do a chapter's lesson and lab.
Of three or more workers, the last is the spare one. It has a low priority and takes only patient
tests, so it uses the processor time that the others leave while they wait for their servers.
"""

import os
from collections import Counter

import pytest
from xdist.scheduler import LoadGroupScheduling

from servinglab.machine.hardware import GIB, compute_threads, total_memory
from support import ROOT

ALONE, PATIENT = "alone", "patient "  # The name of one group, and how the names of others begin.
MEMORY_OF_A_WORKER = 5 * GIB  # The largest chapter takes about this much.
MOST_WORKERS = 8  # More would only wait for the longest file.
SPARE_NICENESS = 10
SLOW_SECONDS, FAST_SECONDS = 600, 0.1  # For a test without the mark `lasts`.


def pytest_xdist_auto_num_workers():
    wanted = max(2, compute_threads() // 2) + 1
    return max(1, min(wanted, total_memory() // MEMORY_OF_A_WORKER, MOST_WORKERS))


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # Workers inherit it.
        folders = [ROOT / "helpers", os.environ.get("PYTHONPATH"), ROOT / "tests/support/startup"]
        os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, folders)))


def pytest_xdist_setupnodes(specs):
    """Shares out the cores. Threads beyond the cores would spin, waiting for each other."""
    os.environ["OMP_NUM_THREADS"] = str(max(1, compute_threads() // _busy_workers(len(specs))))
    os.environ["OMP_WAIT_POLICY"] = "passive"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Long groups go first, so that only short ones are left when the workers run out of work."""
    if not config.getoption("loadgroup", False):  # xdist sets it in its workers.
        return
    groups, seconds = {item: _group_of(item) for item in items}, Counter()
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
        seconds[group] += _seconds_of(item)
    order = {
        name: (name != ALONE, name.startswith(PATIENT), -seconds[name], name) for name in seconds
    }
    items.sort(key=lambda item: order[groups[item]])
    if _is_spare(config):
        os.nice(SPARE_NICENESS)


def pytest_xdist_make_scheduler(config, log):
    return Scheduler(config, log) if config.option.dist == "loadgroup" else None


class Scheduler(LoadGroupScheduling):
    """xdist's scheduler of groups. It has no setting for a spare worker, or for running alone."""

    @property
    def nodes(self):
        """With fewer groups than workers, xdist dismisses the last workers in this list."""
        return sorted(super().nodes, key=_is_spare)

    def mark_test_complete(self, node, item_index, duration=0):
        super().mark_test_complete(node, item_index, duration)
        self.schedule()  # The other workers may have been waiting for this test.

    def _assign_work_unit(self, node):
        others = [work for other, work in self.assigned_work.items() if other is not node]
        if not all(done for work in others for done in work.get(ALONE, {}).values()):
            return
        if self._pending_of(self.assigned_work[node]) >= 2:
            return  # A worker must know its next test. It need not claim more than that.
        for group in self.workqueue:
            if group.startswith(PATIENT) or not _is_spare(node):
                self.workqueue.move_to_end(group, last=False)
                super()._assign_work_unit(node)
                return
        node.shutdown()  # It finishes the tests that it has.


def _busy_workers(count):
    return count - 1 if count >= 3 else count


def _is_spare(worker):
    about = worker.workerinput
    last = about["workercount"] - 1
    return _busy_workers(about["workercount"]) == last and about["workerid"] == f"gw{last}"


def _group_of(item):
    if item.get_closest_marker("alone"):
        return ALONE
    chapter = item.get_closest_marker("chapter")
    name = chapter.args[0] if chapter else item.nodeid.partition("::")[0]
    return PATIENT + name if item.get_closest_marker("patient") else name


def _seconds_of(item):
    if lasts := item.get_closest_marker("lasts"):
        return lasts.args[0]
    return SLOW_SECONDS if item.get_closest_marker("slow") else FAST_SECONDS
