"""The ledger's tables, format 4. Times are Unix times, and a day is counted from 1970, in UTC."""

FORMAT_VERSION = 4

_LOCATION = "cloud TEXT NOT NULL, account TEXT NOT NULL, region TEXT NOT NULL, pool TEXT NOT NULL, user TEXT NOT NULL"
MONEY_TABLES = f"""
CREATE TABLE ledger (id TEXT NOT NULL, runs_count_from REAL NOT NULL, runs_read_at REAL NOT NULL);
CREATE TABLE annexes (annex TEXT PRIMARY KEY, dollars REAL NOT NULL, unseen_dollars REAL NOT NULL);
CREATE TABLE annex_users (annex TEXT, user TEXT, active_at REAL NOT NULL, PRIMARY KEY (annex, user));
CREATE TABLE budgets (
    annex TEXT, scope TEXT, holder TEXT, dollars REAL NOT NULL, period TEXT NOT NULL, PRIMARY KEY (annex, scope, holder)
);
CREATE TABLE launches (
    id TEXT PRIMARY KEY, annex TEXT NOT NULL, {_LOCATION}, type TEXT NOT NULL, tags TAGS TEXT NOT NULL,
    instances INTEGER NOT NULL, highest_price REAL, started_at REAL NOT NULL, lease_end REAL NOT NULL,
    bought_for TEXT NOT NULL, expected_end REAL NOT NULL
);
CREATE TABLE leases (
    id TEXT PRIMARY KEY, annex TEXT NOT NULL, {_LOCATION}, type TEXT NOT NULL, started_at REAL NOT NULL,
    lease_end REAL NOT NULL, charged_until REAL NOT NULL, cost REAL NOT NULL, price REAL, highest_price REAL,
    extras_price REAL, zone TEXT NOT NULL, spot INTEGER NOT NULL, cpus INTEGER NOT NULL, seen_at REAL,
    missing_since REAL, ended_at REAL, end_reason TEXT NOT NULL, is_bound INTEGER NOT NULL, bought_for TEXT NOT NULL,
    expected_end REAL NOT NULL, tags TAGS TEXT NOT NULL
);
CREATE INDEX leases_by_end ON leases (ended_at, started_at);
CREATE INDEX unpriced_leases ON leases (annex) WHERE price IS NULL;
CREATE TABLE runs (
    job TEXT, started_at REAL, access_point TEXT NOT NULL, instance TEXT NOT NULL, annex TEXT NOT NULL,
    type TEXT NOT NULL, owner TEXT NOT NULL, acct_group TEXT NOT NULL, command TEXT NOT NULL,
    max_runtime_s REAL NOT NULL, price REAL NOT NULL, charged_from REAL NOT NULL, charged_until REAL NOT NULL,
    has_ended INTEGER NOT NULL, completed INTEGER, batch TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (instance, job, started_at, access_point)
);
CREATE INDEX runs_by_end ON runs (has_ended, charged_until, charged_from);
CREATE INDEX completed_runs ON runs (owner, command, charged_until) WHERE completed = 1;
CREATE TABLE access_points (name TEXT PRIMARY KEY, read_until REAL NOT NULL);

-- The sums by day, which keep a long history from slowing anything down. `unseen_dollars` and `job_dollars` are parts
-- of `dollars`.
CREATE TABLE node_charges (
    annex TEXT, day INTEGER, type TEXT, dollars REAL NOT NULL, unseen_dollars REAL NOT NULL, job_dollars REAL NOT NULL,
    PRIMARY KEY (annex, day, type)
) WITHOUT ROWID;
CREATE TABLE owner_charges (
    annex TEXT, day INTEGER, owner TEXT, acct_group TEXT, dollars REAL NOT NULL,
    PRIMARY KEY (annex, day, owner, acct_group)
) WITHOUT ROWID;
""".strip().split(";\n")

# What each autoscaler remembers: see autoscaler_rows.py.
_OWN = "annex TEXT NOT NULL, region TEXT NOT NULL"
AUTOSCALER_TABLES = f"""
CREATE TABLE autoscalers (
    {_OWN}, looked_at REAL, bid_at REAL NOT NULL DEFAULT 0, hold TEXT NOT NULL DEFAULT '',
    problem TEXT NOT NULL DEFAULT '', PRIMARY KEY (annex, region)
);
CREATE TABLE watched_nodes (
    {_OWN}, id TEXT, type TEXT NOT NULL, launched_at REAL NOT NULL, image TEXT NOT NULL,
    is_hourly_retry INTEGER NOT NULL, joined INTEGER NOT NULL,
    worked INTEGER NOT NULL, has_ended INTEGER NOT NULL, was_empty INTEGER NOT NULL, job_starts INTEGER NOT NULL,
    missing_since REAL NOT NULL, doubted_since REAL NOT NULL, stalled_since REAL NOT NULL, draining_since REAL NOT NULL,
    PRIMARY KEY (annex, region, id)
);
CREATE TABLE predictions (
    {_OWN}, node TEXT, kind TEXT, owner TEXT NOT NULL, jobs INTEGER NOT NULL, goes_first INTEGER NOT NULL,
    doubt TEXT NOT NULL, purpose TEXT NOT NULL, is_overdue INTEGER NOT NULL, has_held INTEGER NOT NULL,
    PRIMARY KEY (annex, region, node, kind)
);
CREATE TABLE brakes (
    {_OWN}, falls_on TEXT, name TEXT, owner TEXT NOT NULL, strikes INTEGER NOT NULL, struck_at REAL NOT NULL,
    until REAL NOT NULL, nodes_at_once INTEGER NOT NULL, cause TEXT NOT NULL, tried_types TEXT NOT NULL,
    PRIMARY KEY (annex, region, falls_on, name)
);
CREATE TABLE bids (
    {_OWN}, kind TEXT, prospect INTEGER NOT NULL, price REAL NOT NULL, PRIMARY KEY (annex, region, kind)
);
CREATE TABLE alerts ({_OWN}, event TEXT, PRIMARY KEY (annex, region, event));
CREATE TABLE schedds (name TEXT PRIMARY KEY, address TEXT NOT NULL);
CREATE TABLE learned_ads (
    annex TEXT, image TEXT, type TEXT, ad TEXT NOT NULL, seen_at REAL NOT NULL, PRIMARY KEY (annex, image, type)
);
CREATE TABLE IF NOT EXISTS waiting ({_OWN}, reason TEXT, jobs INTEGER NOT NULL, PRIMARY KEY (annex, region, reason));
CREATE TABLE IF NOT EXISTS decisions ({_OWN}, at REAL NOT NULL, text TEXT NOT NULL)
""".split(";\n")

PACING_TABLES = f"""
CREATE TABLE workflow_delays (
    {_OWN}, workflow TEXT, delayed_s REAL NOT NULL, seen_at REAL NOT NULL, is_delayed INTEGER NOT NULL,
    PRIMARY KEY (annex, region, workflow)
);
CREATE TABLE boot_times ({_OWN}, seconds REAL NOT NULL, PRIMARY KEY (annex, region))
""".split(";\n")
