"""The attributes that send a job's checkpoints to the store, for jobs that release 0.1.0 queued without them.

New jobs get the same ones from the transforms in checkpoints.conf.
"""

import json
import os
import re
import syslog
import time
from collections import defaultdict
from collections.abc import Mapping

import classad2

from .. import condor
from . import paths
from .ticket import SCHEME

HOOK_KEYWORD = "CLOUD_ANNEX_STORE"
# The shadow sends whatever a job names as a plug-in, so its own list of inputs can stay as it is. The first entry is
# a URL, which has the plug-in run even when there is nothing to restore. The second is the folder that the hook fills.
TRANSFER_PLUGINS = (
    f'strcat("{SCHEME}start={SCHEME}://checkpoint/.start;{SCHEME}files=", CloudAnnexSpool, "/", ClusterId % 10000, "/",'
    f' ProcId % 10000, "/cluster", ClusterId, ".proc", ProcId, ".subproc0/{paths.RUN_FOLDER}/;", CloudAnnexPlugins)'
)
_NOT_ADOPTED = "CloudAnnexStore =?= true && CloudAnnexSpool =?= undefined"
_REPLACED = ("CheckpointDestination", "TransferPlugins", "HookKeyword")
_JOBS_PER_EDIT = 500
_RETRY_S = 5
_PERIOD_S = 300


def adopt_queued_jobs(config: Mapping[str, str]) -> None:
    """Edit every such job, for as long as the parent process lives. A running job changes at its next start.

    One pass is not enough: the schedd may take a job before it has read the new transforms.
    """
    parent, reported = os.getppid(), ""
    while os.getppid() == parent:
        try:
            _edit_jobs(config["SPOOL"])
            time.sleep(_PERIOD_S)
        except condor.CondorError as error:
            if str(error) != reported:
                reported = str(error)
                syslog.syslog(f"condor-cloud signer: will look again for jobs that lack the store's hook: {error}")
            time.sleep(_RETRY_S)


def _edit_jobs(spool: str) -> None:
    attributes = ",".join(("ClusterId", "ProcId", *_REPLACED))
    found = condor.run("condor_q", "-allusers", "-constraint", _NOT_ADOPTED, "-json", "-attributes", attributes)
    alike = defaultdict(list)
    for job in json.loads(found or "[]"):
        alike[tuple(job.get(name) for name in _REPLACED)].append(f"{job['ClusterId']}.{job['ProcId']}")
    for (destination, plugins, keyword), ids in alike.items():
        edits = {
            "CheckpointDestination": _literal(re.sub(r"^s3:", f"{SCHEME}:", destination or "")),
            "CloudAnnexPlugins": _literal(re.sub(r"^https=[^;]*/cloud-annex-https;?", "", plugins or "")),
            "CloudAnnexSpool": _literal(spool),
            "TransferPlugins": TRANSFER_PLUGINS,
            # The hook hands the job's own keyword on to the starter.
            "CloudAnnexHookKeyword": _literal(keyword),
            "HookKeyword": _literal(HOOK_KEYWORD),
            # This makes the job's spool before the hook runs.
            "JobRequiresSandbox": "true",
        }
        for start in range(0, len(ids), _JOBS_PER_EDIT):
            batch = ids[start : start + _JOBS_PER_EDIT]
            condor.run("condor_qedit", *batch, *(f"{name}={value}" for name, value in edits.items()))


def _literal(value: str | None) -> str:
    return "undefined" if value is None else str(classad2.quote(value))
