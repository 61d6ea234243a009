-- An empty ledger of format 2.
CREATE TABLE ledger (id TEXT NOT NULL, runs_count_from REAL NOT NULL, runs_read_at REAL NOT NULL);
CREATE TABLE annexes (annex TEXT PRIMARY KEY, dollars REAL NOT NULL, unseen_dollars REAL NOT NULL);
CREATE TABLE annex_users (annex TEXT, user TEXT, active_at REAL NOT NULL, PRIMARY KEY (annex, user));
CREATE TABLE budgets (
    annex TEXT, scope TEXT, holder TEXT, dollars REAL NOT NULL, period TEXT NOT NULL, PRIMARY KEY (annex, scope, holder)
);
CREATE TABLE launches (
    id TEXT PRIMARY KEY, annex TEXT NOT NULL, cloud TEXT NOT NULL, account TEXT NOT NULL, region TEXT NOT NULL, pool TEXT NOT NULL, user TEXT NOT NULL, type TEXT NOT NULL, tags TAGS TEXT NOT NULL,
    instances INTEGER NOT NULL, highest_price REAL, started_at REAL NOT NULL, lease_end REAL NOT NULL,
    bought_for TEXT NOT NULL, expected_end REAL NOT NULL
);
CREATE TABLE leases (
    id TEXT PRIMARY KEY, annex TEXT NOT NULL, cloud TEXT NOT NULL, account TEXT NOT NULL, region TEXT NOT NULL, pool TEXT NOT NULL, user TEXT NOT NULL, type TEXT NOT NULL, started_at REAL NOT NULL,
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
    has_ended INTEGER NOT NULL, completed INTEGER, PRIMARY KEY (instance, job, started_at, access_point)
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
-- What each autoscaler remembers.
CREATE TABLE autoscalers (
    annex TEXT, region TEXT, looked_at REAL, halted TEXT NOT NULL DEFAULT '', useless INTEGER NOT NULL DEFAULT 0,
    last_useless_launch REAL NOT NULL DEFAULT 0, PRIMARY KEY (annex, region)
);
CREATE TABLE watched_nodes (
    annex TEXT, region TEXT, id TEXT, joined INTEGER NOT NULL, busy INTEGER NOT NULL, worked INTEGER NOT NULL,
    passed_over INTEGER NOT NULL, PRIMARY KEY (annex, region, id)
);
CREATE TABLE cooling (annex TEXT, region TEXT, type TEXT, until REAL NOT NULL, PRIMARY KEY (annex, region, type));
CREATE TABLE waiting (annex TEXT, region TEXT, reason TEXT, jobs INTEGER NOT NULL, PRIMARY KEY (annex, region, reason));
CREATE TABLE decisions (annex TEXT NOT NULL, region TEXT NOT NULL, at REAL NOT NULL, text TEXT NOT NULL);
CREATE TABLE seen_ads (annex TEXT, image TEXT, type TEXT, ad TEXT NOT NULL, PRIMARY KEY (annex, image, type));
PRAGMA user_version = 2;
INSERT INTO ledger VALUES ('0123456789ab', 0, 0);
