import pytest

from condor_cloud_hooks.annex import AnnexError
from condor_cloud_hooks.checkpoints import cleanup
from condor_cloud_hooks.checkpoints.job_ad import JobAd
from condor_cloud_hooks.checkpoints.store import Place


@pytest.mark.parametrize(
    ("url", "place"),
    [
        ("s3://bucket/a/b/", Place("", "bucket", "a/b")),
        ("s3://bucket", Place("", "bucket", "")),
        ("s3://my.bucket.s3.eu-west-1.amazonaws.com/a", Place("", "my.bucket", "a", "eu-west-1")),
        ("s3://store.example:8443/bucket/a", Place("store.example:8443", "bucket", "a")),
    ],
)
def test_urls_are_read_as_htcondor_reads_them(url, place):
    assert Place.parse(url) == place


@pytest.mark.parametrize("url", ["https://bucket/a", "s3://store.example", 's3://bucket/a"b', "s3://bucket/a b"])
def test_bad_url_is_refused(url):
    with pytest.raises(AnnexError, match="write s3://"):
        Place.parse(url)


@pytest.mark.parametrize("url", ["s3://bucket", "s3://bucket/alice", "s3://bucket/alice/0001"])
def test_plug_in_deletes_nothing_wider_than_one_job(url):
    with pytest.raises(AnnexError, match="not the place of one checkpoint"):
        cleanup.clean(url, JobAd(b"JobStatus = 4\n"))
