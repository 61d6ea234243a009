"""why. It asks only the pool, so it needs no cloud keys."""

from argparse import Namespace

from ..annex import AnnexError
from ..launcher import diagnosis
from ..pool import autoscaler_ads, queue, slots
from .autoscaler_findings import describe_autoscaler
from .output import printable, say


def why(options: Namespace) -> None:
    job = queue.one_job(options.job)
    if job is None:
        raise AnnexError(
            f"this access point's queue has no job {options.job}: see `condor_q`, or `condor_history {options.job}`"
        )
    lines = [diagnosis.state_of(job)]
    scalers = {}
    if diagnosis.waits_for_an_annex(job):
        scalers = autoscaler_ads.read()
        lines += [
            f"  {line}."
            for line in diagnosis.explain(job, slots.ads(f"{slots.OF_A_NODE} && DynamicSlot =!= true"), scalers)
        ]
    say("\n".join(map(printable, lines)))
    for name, summary in sorted(scalers.items()):
        if job.get("TargetAnnexName") in (None, name) and (summary["state"] != "running" or summary["problem"]):
            say(describe_autoscaler(name, summary | {"waiting": {}}))
