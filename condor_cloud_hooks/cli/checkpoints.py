"""checkpoints, and its grant and rollback."""

import json
import os
from argparse import Namespace
from pathlib import Path

from ..annex import Knob
from ..checkpoints import holds, inventory, keys, signer
from ..pool.site import login
from .common import load_site
from .output import Table, say, show


def list_stored(options: Namespace) -> None:
    config, user = load_site().config, login() if os.geteuid() else None
    place = keys.configured_place(config)
    stored = inventory.take(place, [user] if user else keys.granted())
    if options.prune:
        inventory.prune(place, stored)
    if options.json:
        say(json.dumps([vars(each) | {"job": each.job} for each in stored]))
        return
    gone = "pruned" if options.prune else "orphan"
    rows = [
        (s.job, s.user, str(s.checkpoints), f"{s.bytes / 1e6:,.1f} MB", s.state.replace("orphan", gone)) for s in stored
    ]
    show(Table(("JOB", "OWNER", "CHECKPOINTS", "SIZE", "STATE"), rows) if rows else "No checkpoint is stored.")
    if not options.prune and any(each.state == "orphan" for each in stored):
        say("An orphan's job has left the queue: add --prune to delete its files.")
    for job, cause in holds.upload_failures(user, Path(config["SHADOW_LOG"])).items():
        say(f"Job {job} is held, as its last upload failed: {cause}")


def grant(options: Namespace) -> None:
    site, user = load_site(), options.user
    place = keys.configured_place(site.config)
    keys.require_grantable(user)
    if options.key_file:
        key = keys.from_file(options.key_file, place, user, options.region)
    else:
        key = keys.from_iam(place, user, options.region, site.config.get(Knob.REGION))
    signer.make_certificate()
    keys.install(user, key, site.config)
    if "CLOUD_ANNEX_STORE_OBSTACLE" in site.config:
        say(f"The key is in place, but jobs keep spooling: {site.config['CLOUD_ANNEX_STORE_OBSTACLE']}")
        return
    own = place.below(user)
    say(f"Annex jobs that {user} submits from now on keep their checkpoints under {own.bucket}/{own.prefix}/.")


def rollback(options: Namespace) -> None:
    cluster, process = options.job
    number = holds.roll_back(cluster, process, load_site().config)
    say("The job is released, and " + ("starts afresh." if number is None else f"resumes from checkpoint {number}."))
