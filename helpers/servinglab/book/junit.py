"""The JUnit report of `servinglab run`, with one case for each notebook."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class JUnitReport:
    """Is saved after each notebook, unless `path` is None.

    A notebook counts as an error until it has run, so an interrupted run never looks green.
    """

    def __init__(self, path: Path | None, group: str, names: Sequence[str]) -> None:
        self._path = path
        self._root = ElementTree.Element("testsuites")
        self._suite = ElementTree.SubElement(self._root, "testsuite", name="servinglab run")
        self._cases = {
            name: ElementTree.SubElement(self._suite, "testcase", classname=group, name=name)
            for name in names
        }
        for case in self._cases.values():
            ElementTree.SubElement(case, "error", message="It did not run.")
        self._save()

    def add(self, name: str, seconds: float, failure: str = "") -> None:
        case = self._cases[name]
        case.set("time", f"{seconds:.3f}")
        del case[:]
        if text := _NOT_ALLOWED_IN_XML.sub("\ufffd", failure):
            ElementTree.SubElement(case, "failure", message=text.splitlines()[0]).text = text
        self._save()

    def _save(self) -> None:
        for count, pattern in (("tests", "*"), ("failures", "*/failure"), ("errors", "*/error")):
            self._suite.set(count, str(len(self._suite.findall(pattern))))
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            ElementTree.ElementTree(self._root).write(self._path, "utf-8", xml_declaration=True)
