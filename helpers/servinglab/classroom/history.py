"""One order in which a learner's statements may have run, and the ones that an answer needs."""

import builtins
import re
from collections.abc import Iterable, Sequence

from servinglab.classroom.lab import Lab
from servinglab.classroom.statements import Statement, reachable

# These would install packages, or act on the instructor's machine.
_OUTSIDE_PYTHON = re.compile(r"get_ipython\(\)\.(?!run_\w+_magic\('(env|run|writefile)')")


class Effects:
    """Which names a statement changes, through the learner's helpers and aliases too.

    When in doubt it says yes, because a statement that runs needlessly only costs time.
    """

    def __init__(self, statements: Iterable[Statement], lab: Lab) -> None:
        self._lab = lab
        self._mutable: set[str] = set()
        self._made_from: dict[str, set[str]] = {}
        self._holds: dict[str, set[str]] = {}
        self._bodies: dict[str, list[Statement]] = {}
        self._known: dict[str, frozenset[str]] = {}
        for statement in statements:
            for name in statement.binds - lab.fixed:
                self._made_from.setdefault(name, set()).update(statement.reads)
                if statement.is_mutable:
                    self._mutable.add(name)
                    self._holds.setdefault(name, set()).update(statement.reads)
                if statement.has_body:
                    self._bodies.setdefault(name, []).append(statement)

    def touched_by(self, statement: Statement) -> frozenset[str]:
        if statement.code not in self._known:
            self._known[statement.code] = statement.binds | self._changed_by(statement)
        return self._known[statement.code]

    def runs_a_check(self, statement: Statement) -> bool:
        return any(f"{each.callee}(" in statement.code for each in self._lab.exercises)

    def _changed_by(self, statement: Statement) -> set[str]:
        if statement.only_defines or self.runs_a_check(statement):
            return set()
        called = reachable(statement.reads, self._made_from)
        running = [statement, *(body for name in called for body in self._bodies.get(name, ()))]
        certain = {name for each in running for name in each.changes}
        possible = {name for each in running for name in each.may_change}
        return certain | reachable(certain | possible, self._holds) & self._mutable


class History:
    """`before` ran before the check, in that order. `others` is the rest of the notebook."""

    def __init__(
        self, before: Sequence[Statement], others: Sequence[Statement], lab: Lab, effects: Effects
    ) -> None:
        self._lab, self._effects = lab, effects
        # An answer written in another cell wins over the stub, wherever that was left.
        self._before = sorted(before, key=lambda statement: statement.code not in lab.stubs)
        self._statements = [*self._before, *others]
        self._touching: dict[str, list[int]] = {}
        for index, statement in enumerate(self._statements):
            for name in effects.touched_by(statement) - lab.fixed:
                self._touching.setdefault(name, []).append(index)

    def attempts(self, names: Iterable[str]) -> bool:
        """Whether the learner had written anything for these names before the check."""
        own = (each for each in self._before if each.code not in self._lab.stubs)
        return any(not self._effects.touched_by(each).isdisjoint({"*", *names}) for each in own)

    def needed_by(self, answer: Statement) -> list[str]:
        """The code that gives the answer's names the values that they had at the check."""
        check = len(self._before)
        needs: dict[int, list[int]] = {}
        late: set[int] = set()  # written further down, though something above needs it

        def makers(names: Iterable[str], index: int, *, every: bool) -> list[int]:
            found: list[int] = []
            for name in sorted(names):
                earlier = self._earlier(name, index, every=every)
                later = [] if self._is_bound(name, earlier) else self._later(name, index)
                late.update(later)
                found += earlier + later
            return found

        waiting = makers({"*", *answer.reads}, check, every=False)
        while waiting:
            if (index := waiting.pop()) not in needs:
                statement = self._statements[index]
                needs[index] = makers(statement.reads - statement.reads_later, index, every=False)
                waiting += needs[index] + makers(statement.reads_later, check, every=True)

        order: list[int] = []

        def add(index: int) -> None:
            if index in needs:
                for other in sorted(needs.pop(index)):
                    add(other)
                order.append(index)

        for index in [*sorted(late), *sorted(needs)]:
            add(index)
        return [*(self._statements[index].code for index in order), answer.code]

    def whole(self, answer: Statement) -> list[str]:
        """All the Python that ran before the check, for effects that the code does not show."""
        wanted = (
            each.code
            for each in self._before
            if each.binds.isdisjoint(self._lab.fixed)
            and not (self._effects.runs_a_check(each) or _OUTSIDE_PYTHON.search(each.code))
        )
        return [*wanted, answer.code]

    def _earlier(self, name: str, index: int, *, every: bool) -> list[int]:
        found = [other for other in self._touching.get(name, ()) if other < index]
        fresh = [other for other in found if self._replaces(other, name) and not every]
        return [other for other in found if other >= max(fresh, default=0)]

    def _later(self, name: str, index: int) -> list[int]:
        """Its first value further down, with the changes to that value."""
        found = [other for other in self._touching.get(name, ()) if other >= index]
        fresh = [other for other in found if self._replaces(other, name)]
        return found[: found.index(fresh[1])] if len(fresh) > 1 else found

    def _replaces(self, index: int, name: str) -> bool:
        statement = self._statements[index]
        return statement.replaces and name in statement.binds

    def _is_bound(self, name: str, earlier: Sequence[int]) -> bool:
        if name in self._lab.given or hasattr(builtins, name):
            return True
        makers = (self._statements[index] for index in earlier)
        return any(name in each.binds or name not in each.reads for each in makers)
