import ast
import re
from importlib import import_module

import pytest

from servinglab.paths import PACKAGE
from support import ROOT

# Imports point down this list, or stay within one room.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"classroom"},
    {"book", "bench", "export"},
    {"drills"},
    {"checks"},
    {"widgets"},
    {"plots"},
    {"servers", "pretrained"},
    {"load", "memory", "diagnose", "environment", "models", "examples"},
    {"machine", "recovery"},
    {"display", "sampling"},
    {"lookup"},
    {"chapters"},
    {"i18n"},
    {"errors", "paths"},
    {"apps"},  # Copied out of the package, so it imports nothing of ours.
]


def test_imports_point_one_way():
    depth = {room: level for level, rooms in enumerate(LAYERS) for room in rooms}
    for path in PACKAGE.rglob("*.py"):
        room = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("servinglab."):
                imported = node.module.split(".")[1]
                assert imported == room or depth[imported] > depth[room], (path, node.module)


def test_the_architecture_page_names_every_room_in_this_order():
    rooms = {path.stem for path in [*PACKAGE.glob("*.py"), *PACKAGE.glob("[!_]*/")]} - {"locales"}
    assert rooms == set().union(*LAYERS)
    page = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page.partition("## The package")[2], re.MULTILINE)
    assert [set(re.findall(r"`(\w+)", row)) for row in rows] == LAYERS[1:]
    folders = re.findall(r"^\| `([\w.]+)/", page.partition("## The package")[0], re.MULTILINE)
    assert set(folders) >= {path.name for path in ROOT.glob("[!.]*/")} - {"dist"}


@pytest.mark.parametrize("module", ["", ".plots", ".widgets", ".drills", ".examples", ".capstone"])
def test_the_reference_lists_exactly_the_public_names(module):
    page = (ROOT / "docs/api.md").read_text()
    section = page.partition(f"## `servinglab{module}`\n")[2].partition("\n## ")[0]
    first_column = "".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    public = import_module(f"servinglab{module}")
    assert sorted(re.findall(r"`(\w+)`", first_column)) == sorted(public.__all__)
    assert all(getattr(public, name).__doc__ for name in public.__all__)
