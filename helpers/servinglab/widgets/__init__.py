"""Pictures with sliders. A reader without a kernel sees the first frame."""

from servinglab.widgets.memory import block_table, memory_budget

__all__ = ["block_table", "memory_budget"]
