"""Pictures with sliders. A reader without a kernel sees the first frame.

Each chapter's `widgets.py` adds the names in its `__all__`.
"""

from typing import Any

from servinglab import lookup
from servinglab.widgets.memory import memory_budget
from servinglab.widgets.page import open_page
from servinglab.widgets.plan import planner

_SHARED = (memory_budget, open_page, planner)


def __getattr__(name: str) -> Any:
    return lookup.attribute(__name__, name, "widgets", (each.__name__ for each in _SHARED))


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
