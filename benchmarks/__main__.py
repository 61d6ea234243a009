"""`make bench`: prints each figure, beside upstream's where it has one. Name sections to run only those."""

import argparse
import os
from importlib import import_module
from pathlib import Path

ON_TRACES = ("bill", "replay")
SECTIONS = (
    *ON_TRACES,
    "node",
    "boot",
    "lifetime",
    "burst",
    "scale",
    "launcher",
    "planning",
    "autoscaler",
    "ledger",
    "checkpoints",
    "page",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--traces", type=Path, default=Path("examples"), help="a folder of traces, with offers.csv")
options = parser.parse_intermixed_args()
print(f"{os.cpu_count()} cores\n\n| Figure | This product | Peer |\n|---|---|---|")
for section in options.sections or SECTIONS:
    for row in import_module(f".{section}", __package__).measure(*[options.traces] * (section in ON_TRACES)):
        print(f"| {' | '.join((*row, '')[:3])} |", flush=True)
