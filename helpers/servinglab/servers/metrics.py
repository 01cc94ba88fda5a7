"""Reading the Prometheus text that servers publish at /metrics."""

import json
import re
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from servinglab.sampling import Readings

_BUCKET = re.compile(r'^[\w:]+_bucket\{(?:.*,)? ?le=".*', re.MULTILINE)
# A gauge may as well be a share, a rate, a time or a state, and its type does not say which.
# These are known to count things, so they add up over engines, models, cards and replicas.
_COUNTING_GAUGE = re.compile(
    r"vllm:(num_requests_\w+|websocket_connections_active)"
    r"|nv_(inference_pending_request_count|gpu_memory_\w+_bytes|gpu_power_usage)"
    r"|ray_serve_(deployment_queued_queries|replica_processing_queries|num_ongoing_\w+)"
    r"|app_in_flight|http_requests_inprogress"
)


def totals(page: str) -> Readings:
    """Counts summed over their labels. A histogram or a summary gives its `_sum` and `_count`.

    A quantile, and any other gauge that has several series, is given as `name{labels}`.
    """
    values = Readings()
    # Buckets are most of the page, and parsing them takes time from the server being measured.
    series: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for family in text_string_to_metric_families(_BUCKET.sub("", page)):
        for sample in family.samples:
            if not sample.name.endswith("_created"):
                series[sample.name, family.type].append(sample)
    for (name, kind), samples in series.items():
        is_quantile = any("quantile" in sample.labels for sample in samples)
        if not is_quantile and (len(samples) == 1 or _adds_up(name, kind)):
            values[name] = float(sum(sample.value for sample in samples))
        else:
            values.update((_with_labels(sample), float(sample.value)) for sample in samples)
    return values


def _adds_up(name: str, kind: str) -> bool:
    counts = kind != "gauge" and name.endswith(("_total", "_sum", "_count"))
    return counts or bool(_COUNTING_GAUGE.fullmatch(name))


def _with_labels(sample: Sample) -> str:
    pairs = sorted(sample.labels.items())
    inside = ",".join(f"{label}={json.dumps(value, ensure_ascii=False)}" for label, value in pairs)
    return f"{sample.name}{{{inside}}}"


def labels(page: str, name: str) -> dict[str, str]:
    """The labels of an info metric, which is how a server publishes its settings."""
    for family in text_string_to_metric_families(page):
        for sample in family.samples:
            if sample.name == name:
                return dict(sample.labels)
    return {}
