"""Pausing an annex's autoscaler, or keeping it off. The cloud's storage has the hold, so any machine can set it."""

from ..annex import Hold
from ..clouds.provider import Provider
from ..clouds.storage import Mark
from ..ledger.autoscaler_state import AutoscalerState


def read(provider: Provider, user: str, annex: str) -> Hold:
    marks = provider.marks(Mark.HOLD, user, annex)
    return Hold.NONE if not marks else Hold.PAUSED if marks == [Hold.PAUSED] else Hold.OFF


def put(provider: Provider, user: str, annex: str, hold: Hold) -> None:
    provider.set_mark(Mark.HOLD, user, annex, hold or None)


def refresh(provider: Provider, user: str, state: AutoscalerState) -> Hold:
    """Copy the hold to the autoscaler's ledger."""
    note(state, hold := read(provider, user, state.annex))
    return hold


def note(state: AutoscalerState, hold: Hold) -> None:
    if hold != (before := state.health().hold):
        state.update(hold=hold)
        if before and not hold:
            state.forget_failures()


def reason(hold: str, annex: str) -> str:
    return f"the annex is {hold} until `condor_cloud resume {annex}`" if hold else ""
