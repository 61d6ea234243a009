"""Where a node keeps things. All but MEMORY is under /run, so no image carries it."""

from pathlib import Path

RUN = Path("/run/condor-cloud")
LOCK = RUN / "lock"
REGISTRATION = RUN / "registration.json"
# Exists once the master may start. A later failure, on a reconfig, leaves it: that must not kill jobs.
MAY_START = RUN / "registered.conf"
NODE_CONFIG = RUN / "node.conf"
READ_ORDER_CONFIG = RUN / "read-order.conf"
BUNDLE_CONFIG = RUN / "bundle.conf"
BUNDLE_CONFIG_DIR = RUN / "config.d"
TOKENS = RUN / "tokens.d"
CLOUD_ENVIRONMENT = RUN / "environment.json"

# The one folder that the condor user may write.
WATCHDOG = RUN / "watchdog"
WATCHDOG_STATE = WATCHDOG / "state.json"
HEARTBEAT = WATCHDOG / "heartbeat"
# Tells the checkpoint store's plug-in to give up.
LAST_CALL = WATCHDOG / "last-call"
POWER_OFF_REQUEST = WATCHDOG / "power-off"

MEMORY = Path("/var/lib/condor-cloud/lease.json")
