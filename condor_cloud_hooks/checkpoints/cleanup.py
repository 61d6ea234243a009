"""The S3 clean-up plug-in. HTCondor runs it, as the job's owner, for each file of a checkpoint that can go."""

import argparse
import os
import pwd
import re
import sys
from pathlib import Path

from ..annex import AnnexError
from ..clouds.aws.errors import AWS_ERRORS, explain
from . import keys, ticket
from .job_ad import JobAd
from .store import DEFAULT_REGION, Key, Place, Store

_LEFT_THE_QUEUE = (3, 4)


def clean(checkpoint_url: str, job: JobAd) -> None:
    """Delete a checkpoint. The URL ends with the job and the checkpoint's number."""
    url = checkpoint_url.replace(f"{ticket.SCHEME}://", "s3://", 1)
    if not (parts := re.fullmatch(r"(.*_\d+\.\d+_\d+)/\d{4,}/?", url)):
        raise AnnexError(f"{url} is not the place of one checkpoint")
    # A node that died in mid-upload left files that no manifest lists, so a job that has gone loses its whole folder.
    place = Place.parse(parts[1] if job.integer("JobStatus") in _LEFT_THE_QUEUE else url)
    Store(place, _key(job)).empty(place)


def _key(job: JobAd) -> Key:
    """The job's own key if it chose its own destination, and else its owner's key to the store."""
    id_file, secret_file = job.string("EC2AccessKeyId"), job.string("EC2SecretAccessKey")
    if job.is_true("CloudAnnexStore") or not id_file or not secret_file:
        return keys.load(pwd.getpwuid(os.geteuid()).pw_name)
    key_id, secret = (Path(file).read_text().strip() for file in (id_file, secret_file))
    return Key(key_id, secret, job.string("AWSRegion") or DEFAULT_REGION)


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("-from", dest="url", required=True)
    parser.add_argument("-jobad", type=Path, required=True)
    options, _ = parser.parse_known_args()
    try:
        # HTCondor gives no ad after a failed upload.
        clean(options.url, JobAd(options.jobad.read_bytes() if options.jobad.is_file() else b""))
    except (AnnexError, OSError) as error:
        sys.exit(str(error))
    except AWS_ERRORS as error:
        sys.exit(explain(error))


if __name__ == "__main__":
    main()
