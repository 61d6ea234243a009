"""pause and resume."""

import contextlib
from argparse import Namespace

from ..annex import AnnexError, Hold, Tag
from ..condor import CondorError
from ..launcher import autoscaler_knobs, holds
from ..launcher.lease import Annex
from ..ledger.autoscaler_state import AutoscalerState
from ..ledger.database import LedgerError
from ..ledger.ledger import Ledger
from ..pool import autoscaler_ads
from .common import load_site, named_annex
from .output import say


def pause(options: Namespace) -> None:
    annex, ledger = _autoscaled_annex(options)
    hold(annex, ledger, Hold.PAUSED)
    say(f"{annex.name} launches nothing until `condor_cloud resume {annex.name}`. Busy nodes are still renewed.")


def resume(options: Namespace) -> None:
    annex, ledger = _autoscaled_annex(options)
    hold(annex, ledger, Hold.NONE)
    if state := _own_state(annex, ledger):
        state.forget_failures()
    say(f"{annex.name} may launch again" + (", and its back-offs are over." if state else ", within a minute."))


def hold(annex: Annex, ledger: Ledger, wanted: Hold) -> None:
    holds.put(annex.provider, annex.user, annex.name, wanted)
    with contextlib.suppress(LedgerError):  # The autoscaler reads the cloud's copy before it launches.
        if state := _own_state(annex, ledger):
            holds.note(state, wanted)


def is_autoscaled(annex: Annex, ledger: Ledger) -> bool:
    """Its autoscaler may be another login's, or on another machine."""
    site = load_site()
    if _own_state(annex, ledger) or (
        annex.user == site.user and annex.name in autoscaler_knobs.read(site.config).options
    ):
        return True
    if any(Tag.RESERVATION in each.tags for each in annex.instances()):
        return True
    with contextlib.suppress(CondorError):
        return autoscaler_ads.exists(annex.name, annex.user, annex.provider.region)
    return False


def _autoscaled_annex(options: Namespace) -> tuple[Annex, Ledger]:
    annex, (ledger, _) = named_annex(options), Ledger.open_or_stand_in(load_site())
    if not (is_autoscaled(annex, ledger) or holds.read(annex.provider, annex.user, annex.name)):
        raise AnnexError(
            f"{annex.user} has no autoscaler for an annex {annex.name} in {annex.provider.region}: "
            "see `condor_cloud status`, and check --region and --user"
        )
    return annex, ledger


def _own_state(annex: Annex, ledger: Ledger) -> AutoscalerState | None:
    state = AutoscalerState(ledger.db, annex.name, annex.provider.region)
    return state if annex.user == load_site().user and state.exists() else None
