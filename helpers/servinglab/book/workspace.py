"""The learner's own copy of the workbook."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.paths import workbook, write_whole

FORMAT_VERSION = 1
MANIFEST = ".servinglab.json"


def fill(workspace: Path, source: Path | None = None) -> list[Path]:
    """Add new notebooks and update untouched ones. Returns the edited ones, which are kept."""
    source = source or workbook()
    copied = _read_manifest(workspace)
    edited = []
    for original in sorted([*source.glob("notebooks/**/*.ipynb"), *source.glob("labs/**/*.ipynb")]):
        name = original.relative_to(source)
        if ".ipynb_checkpoints" in name.parts:
            continue
        target, content = workspace / name, _unspoiled(original.read_bytes())
        present = _digest(target.read_bytes()) if target.is_file() else None
        if present == _digest(content):
            copied[str(name)] = present
        elif not os.path.lexists(target) or (present and present == copied.get(str(name))):
            write_whole(target, content)
            copied[str(name)] = _digest(content)
        else:
            edited.append(name)
    manifest = {"format": FORMAT_VERSION, "copied": copied}
    write_whole(workspace / MANIFEST, json.dumps(manifest, indent=1))
    return edited


def validate(workspace: Path) -> None:
    if workspace.resolve() == workbook().resolve():
        raise BadInputError(_("The workspace cannot be the workbook's own folder."))
    require_folder(workspace)


def require_folder(folder: Path) -> None:
    """The folder exists and can be written, or it can be made."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise BadInputError(_("Cannot write to {folder}.", folder=folder))


def _read_manifest(workspace: Path) -> dict[str, str]:
    """Without a readable manifest every file counts as edited, so nothing can be lost."""
    try:
        return dict(json.loads((workspace / MANIFEST).read_bytes())["copied"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _unspoiled(content: bytes) -> bytes:
    """Saved outputs would answer every "Predict" in advance, so only the opening picture stays."""
    notebook = json.loads(content)
    notebook["cells"] = [cell for cell in notebook["cells"] if cell["id"] != "provenance"]
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell["execution_count"] = None
            cell["outputs"] = cell["outputs"] if cell["id"] == "picture" else []
    notebook["metadata"].get("servinglab", {}).pop("run", None)
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode()


def _digest(content: bytes) -> str:
    """Of what a learner can make. JupyterLab rewrites the metadata of any notebook it opens."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        work = [
            [
                cell["cell_type"],
                "".join(cell["source"]),
                cell.get("outputs"),
                cell.get("attachments"),
            ]
            for cell in json.loads(content)["cells"]
        ]
        content = json.dumps(work, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()
