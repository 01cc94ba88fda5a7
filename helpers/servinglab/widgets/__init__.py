"""Pictures with sliders. A reader without a kernel sees the first frame."""

from servinglab.widgets.batching import batching_sweep
from servinglab.widgets.memory import block_table, memory_budget

__all__ = ["batching_sweep", "block_table", "memory_budget"]
