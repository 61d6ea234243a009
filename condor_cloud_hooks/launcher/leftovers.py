"""What outlasts an uninstall on an access point or a central manager, and how it will end."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .. import clouds, condor
from ..annex import NEVER, AnnexError, Knob, Tag, format_time
from ..pool import slots
from ..pool.site import Site

CLOUD_WAIT_S = 15
MAX_IDS_SHOWN = 5


class _Running(NamedTuple):
    annex: str
    lease_end: float


def describe(site: Site) -> Iterator[str]:
    """Tell the admin what still runs. Neither the pool nor the cloud has to answer."""
    listed = _listed_by_the_cloud(site)
    running = dict(listed or {})
    try:
        running |= {id: _Running(node.annex, node.lease_end or NEVER) for id, node in slots.nodes().items()}
    except condor.CondorError:
        yield "The collector does not answer, so annex nodes may still run; each ends when idle, or at its lease's end."
    by_annex = defaultdict(list)
    for id, each in sorted(running.items()):
        by_annex[each.annex].append(id)
    for name, ids in sorted(by_annex.items()):
        shown = ", ".join(ids[:MAX_IDS_SHOWN]) + ", ..." * (len(ids) > MAX_IDS_SHOWN)
        last = max(running[id].lease_end for id in ids)
        latest = "and at least one has no lease" if last == NEVER else f"or at its lease's end, by {format_time(last)}"
        yield f"The annex {name!a} still runs {len(ids)} node(s): {shown}. Each ends at its idle timeout, {latest}."
    if listed is None:
        yield (
            f"{clouds.DEFAULT.name} could not be asked, "
            "so instances that are not in the pool, such as booting ones, are not counted."
        )
    if scaled := site.config.get(Knob.AUTOSCALE):
        yield f"The autoscalers ({scaled}) stop with the access point's role, and then renew no lease."


def _listed_by_the_cloud(site: Site) -> dict[str, _Running] | None:
    answers = []

    def ask() -> None:
        with contextlib.suppress(AnnexError):
            found = clouds.DEFAULT.connect(None, site.config.get(Knob.REGION)).instances({Tag.POOL: site.pool})
            answers.append({each.id: _Running(each.name, each.lease_end) for each in found if each.exists})

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(CLOUD_WAIT_S)
    return answers[0] if answers else None
