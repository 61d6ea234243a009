import time

import pytest

from testcloud.pool import IDLE
from testcloud.waiting import wait_for

# Several clouds share two cores here, so a promised time gets this much extra. `make bench` fails
# on the promised times themselves.
SLACK_S = 5
OPEN = 'AnnexState == "Open"'
LEDGER = "/var/lib/condor-cloud-ledger"
ANNEX = "+MayUseAWS = True"
# Runs until it is told to leave, and takes its time then.
SAVES_STATE = "trap 'date +%s.%N > state; sleep 3; echo saved >> state; exit 1' TERM; touch state; sleep 600 & wait"
KEEPS_STATE = ("when_to_transfer_output = ON_EXIT_OR_EVICT", "transfer_output_files = state")
IGNORES_SIGNAL = "trap '' TERM; sleep 600"
# Packets to the pool vanish.
FIREWALL = "table inet t { chain o { type filter hook output priority 0; oifname eth0 tcp dport 9618 drop; }; }"

both_versions = pytest.mark.parametrize("cloud", ["23", "25"], indirect=True)


def assert_ends_at(node, deadline, within_s=3):
    ended_at = node.wait_for_power_off(max(0, deadline - time.time()) + within_s + 30)
    assert deadline - 1 <= ended_at <= deadline + within_s + SLACK_S
    assert node.state == "terminated"


def assert_stays_up(node, for_s):
    time.sleep(max(0, for_s))
    assert node.running, node.console


def assert_never_started(pool, *jobs):
    """After two full negotiation cycles that knew of them."""
    for _ in range(3):
        before = _cycles(pool)
        wait_for("a negotiation cycle", lambda before=before: _cycles(pool) > before)
    assert [(job.id, job.slots, job.status) for job in jobs] == [(job.id, [], IDLE) for job in jobs]


def _cycles(pool):
    return pool.head.path("/var/log/condor/NegotiatorLog").read_text().count("Finished Negotiation Cycle")


def wait_for_console(node, text, timeout_s=90):
    wait_for(f"{text!r} on the console", lambda: text in node.console, timeout_s)


def spooled_state(pool):
    return pool.head.run("find /var/spool/condor -name state -exec cat {} +").split()


def watchdog_pid(node):
    return node.attempt("pgrep -u condor -f node.watchdog").stdout.strip()


def change_roots_ledger(cloud, script):
    run = f"import sqlite3, sys; sqlite3.connect('{LEDGER}/ledger.sqlite', timeout=60).executescript(sys.stdin.read())"
    cloud.pool.head.run(f'python3 -c "{run}"', stdin=script)
