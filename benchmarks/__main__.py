"""`make bench`: prints each figure, beside upstream's where it has one. Name sections to run only those."""

import argparse
import os
from importlib import import_module

SECTIONS = (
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
print(f"{os.cpu_count()} cores\n\n| Figure | This product | Peer |\n|---|---|---|")
for section in parser.parse_args().sections or SECTIONS:
    for row in import_module(f".{section}", __package__).measure():
        print(f"| {' | '.join((*row, '')[:3])} |", flush=True)
