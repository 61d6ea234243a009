"""The page's figures as Prometheus metrics. An unknown figure is left out, never zero."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from .overview import Overview

_PER_ANNEX = {
    "jobs_running": ("running", "Jobs on the annex's nodes."),
    "jobs_waiting": ("waiting", "Idle jobs that name the annex; with an empty name, those that any annex may run."),
    "hourly_cost_dollars": ("hourly_cost", "What the living nodes cost an hour."),
    "spent_dollars": ("spent", "The cost so far."),
    "budget_dollars": ("budget", "The annex's budget, in all or for its period."),
    "budget_spent_dollars": ("budget_spent", "The cost so far in the budget's period."),
    "reserved_dollars": ("reserved", "The most that the leases can still cost in that period."),
    "budget_left_dollars": ("left", "What is neither spent nor reserved."),
    "paid_time_used_ratio": ("used_share", "The share of paid time that ran jobs."),
    "first_lease_end_timestamp_seconds": ("first_lease_end", "When the first living node's lease ends."),
}


class Metrics(Collector):
    def __init__(self, overview: Overview) -> None:
        self._overview = overview

    def collect(self) -> Iterator[GaugeMetricFamily]:
        figures = self._overview.figures
        yield GaugeMetricFamily("condor_cloud_up", "1 if AWS and the whole pool answered.", not figures["problems"])
        yield GaugeMetricFamily("condor_cloud_refresh_timestamp_seconds", "The figures' time.", figures["as_of"] or 0)
        nodes = GaugeMetricFamily("condor_cloud_nodes", "Instances by state.", labels=["annex", "state"])
        families = {
            name: GaugeMetricFamily(f"condor_cloud_{name}", text, labels=["annex"])
            for name, (_, text) in _PER_ANNEX.items()
        }
        families["jobs_waiting"].add_metric([""], figures["waiting"])
        for annex in figures["annexes"]:
            for state, count in annex["states"].items():
                nodes.add_metric([annex["name"], state], count)
            left_s = [node["lease_left_s"] for node in annex["nodes"] if node["state"] != "ended"]
            ends = [figures["as_of"] + seconds for seconds in left_s if seconds is not None]
            values = annex | {
                **{key: annex["standing"][key] for key in ("budget", "reserved", "left")},
                "budget_spent": None if annex["standing"]["budget"] is None else annex["standing"]["spent"],
                "first_lease_end": min(ends, default=None),
            }
            for name, (key, _) in _PER_ANNEX.items():
                if values[key] is not None:
                    families[name].add_metric([annex["name"]], values[key])
        yield nodes
        yield from families.values()
