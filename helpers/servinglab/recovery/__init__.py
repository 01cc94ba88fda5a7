"""Telling a learner which cell to run, after an interruption, a restart or a skipped cell."""

from typing import Any

from servinglab.recovery.guide import guide_of


def load_ipython_extension(shell: Any) -> None:
    """JupyterLab's kernels call this at their start, before any cell has imported the package."""
    guide_of(shell)
