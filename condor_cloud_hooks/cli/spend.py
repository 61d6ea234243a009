"""spend."""

import csv
import sys
import time
from argparse import Namespace

from ..annex import AnnexError
from ..ledger.ledger import Ledger
from .common import connect, load_site


def spend(options: Namespace) -> None:
    site = load_site()
    ledgers = Ledger.all_of(site, connect(options, site).region, site.user)
    if options.name and options.name not in ledgers:
        raise AnnexError(
            f"{site.user} has never autoscaled an annex {options.name} from this machine, so it has no ledger"
        )
    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow(["annex", "owner", "dollars"])
    for name in [options.name] if options.name else sorted(ledgers):
        usage = ledgers[name].usage()
        unused = max(0, ledgers[name].spent(time.time()) - sum(usage.values()))
        for owner, dollars in [*usage.items(), ("(no job)", unused)]:
            rows.writerow([_as_text(name), _as_text(owner), f"{dollars:.4f}"])


def _as_text(cell: str) -> str:
    """A spreadsheet would take it for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
