"""Keeping progress bars out of saved notebooks, where nothing would ever move or clear them."""

from typing import Any

from servinglab.display import PROGRESS_MARK, card
from servinglab.i18n import _, default_language, speaking


def without_progress(model: dict[str, Any], **_others: object) -> None:
    """Jupyter's `pre_save_hook`. A bar that is still showing is saved as a note."""
    if model.get("type") != "notebook":
        return
    notebook = model["content"]
    language = notebook["metadata"].get("servinglab", {}).get("language") or default_language()
    for cell in (cell for cell in notebook["cells"] if cell.get("outputs")):
        bars = [each for each in cell["outputs"] if each.get("metadata", {}).get(PROGRESS_MARK)]
        cell["outputs"] = [each for each in cell["outputs"] if each not in bars]
        if any(any(bar["data"].values()) for bar in bars):
            with speaking(language):
                text = _(
                    "This cell was still running when the notebook was saved, so its result is "
                    "missing. Run it again to see the result."
                )
            cell["outputs"].append({"output_type": "display_data", **vars(card(text, tone="idle"))})
