"""Reading the Prometheus text that servers publish at /metrics."""

from prometheus_client.parser import text_string_to_metric_families


def totals(page: str) -> dict[str, float]:
    """Each metric summed over its labels. A histogram gives its `_sum` and `_count`."""
    values: dict[str, float] = {}
    # Buckets are most of the page, and parsing them takes time from the server being measured.
    wanted = "\n".join(line for line in page.splitlines() if "_bucket{" not in line)
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            if not sample.name.endswith("_created"):
                values[sample.name] = values.get(sample.name, 0.0) + sample.value
    return values


def labels(page: str, name: str) -> dict[str, str]:
    """The labels of an info metric, which is how a server publishes its settings."""
    for family in text_string_to_metric_families(page):
        for sample in family.samples:
            if sample.name == name:
                return dict(sample.labels)
    return {}
