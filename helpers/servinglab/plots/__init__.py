"""The workbook's charts and diagrams, in one style and in the learner's language."""

from servinglab.plots.blocks import blocks_in_use, prefix_reuse, waste_by_block_size
from servinglab.plots.diagrams import (
    batching_diagram,
    block_table_diagram,
    kv_cache_diagram,
    limits_diagram,
    serving_diagram,
)
from servinglab.plots.load import sweep, throughput_latency, timeline, token_arrivals
from servinglab.plots.memory import weight_sizes
from servinglab.plots.metrics import over_time

__all__ = [
    "batching_diagram",
    "block_table_diagram",
    "blocks_in_use",
    "kv_cache_diagram",
    "limits_diagram",
    "over_time",
    "prefix_reuse",
    "serving_diagram",
    "sweep",
    "throughput_latency",
    "timeline",
    "token_arrivals",
    "waste_by_block_size",
    "weight_sizes",
]
