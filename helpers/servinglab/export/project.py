"""Putting a project's files together, and into an empty folder."""

import os
import shutil
import tempfile
from pathlib import Path

from servinglab.environment import spec
from servinglab.errors import BadInputError
from servinglab.export.catalogue import PROJECTS, Project
from servinglab.i18n import _
from servinglab.machine.profiles import profile
from servinglab.paths import PACKAGE, deploy_folder

_CLUTTER = shutil.ignore_patterns("__pycache__", ".*")
_WITH_TORCH = ("pytorch", "torchvision", "gperftools", "gxx", "sysroot_linux-64")


def require_empty(folder: Path) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise BadInputError(_("{folder} is not an empty folder. Choose a new name.", folder=folder))


def write(chapter_name: str, folder: Path) -> None:
    """It is made elsewhere first, so a failed download leaves no half of a project."""
    from servinglab.export import generated

    with tempfile.TemporaryDirectory(prefix="servinglab-export-") as scratch:
        staged = Path(scratch)
        _copy_files(chapter_name, staged)
        _pin(PROJECTS[chapter_name], staged / "requirements")
        generated.add_to(staged, chapter_name)
        require_empty(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for entry in list(staged.iterdir()):
            shutil.move(entry, folder)


def _copy_files(chapter_name: str, folder: Path) -> None:
    project, templates = PROJECTS[chapter_name], deploy_folder() / "projects"
    for name in ("shared", *project.templates, chapter_name):
        shutil.copytree(templates / name, folder, ignore=_CLUTTER, dirs_exist_ok=True)
    if chapter_name == "vllm_behind_serve":  # It has the same API as `vllm serve`.
        shutil.copy(templates / "tuning_vllm/smoke_test.py", folder)
    for source in (PACKAGE / name for name in project.sources):
        if source.is_dir():
            shutil.copytree(source, folder / source.name, ignore=_CLUTTER)
        else:
            shutil.copy(source, folder)
    with (folder / "README.md").open("a") as readme:
        readme.write("\n" + (templates / "shared/README.md").read_text())
    shutil.copy((folder / "ignore").rename(folder / ".gitignore"), folder / ".dockerignore")
    for script in ("install.sh", "start.sh"):
        (folder / script).chmod(0o755)


def _pin(project: Project, folder: Path) -> None:
    from servinglab.export import pins

    folder.mkdir()
    if project.packages:
        wanted = ("python", "uv", *(_WITH_TORCH if project.needs_torch else ()))
        available = spec.main_conda_specs(profile().name)
        specs = [each for each in available if each.split()[0] in wanted]
        (folder / "python.yml").write_text(pins.conda_file(specs))
        (folder / "python.txt").write_text(pins.requirements(project.packages, profile().name))
    if "triton" in project.templates:
        specs = spec.conda_specs("cpu", "requirements/triton.yml")
        pinned = pins.entries("triton")
        del pinned["perf-analyzer"]
        needed = [each for each in specs if not each.startswith("sysroot")]  # by perf_analyzer
        (folder / "triton.yml").write_text(pins.conda_file(needed))
        (folder / "triton.txt").write_text(pins.listed(pinned.values()))
