"""What import-linter cannot see."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "condor_cloud_hooks"
AWS_ONLY = [PACKAGE / "clouds/aws", PACKAGE / "node/platforms/ec2", PACKAGE / "checkpoints"]
EC2_WORDS = re.compile(
    r"botocore|boto3|\bi-\[|\bami-[\d\[]|s3://|EC2InstanceID|(Client|Server)\.[A-Z]|(Limit|Count)\)?Exceeded"
    r"|\b[a-z]\d[a-z-]*\.(\d*x?large|medium|small|metal)|169\.254"
)


def test_only_awss_own_packages_know_its_codes_and_names():
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.sh"), *ROOT.glob("config.d/*"), *ROOT.glob("libexec/*")]
    knowing = {file for file in files if EC2_WORDS.search(file.read_text())}
    allowed = {file for file in knowing if any(file.is_relative_to(folder) for folder in AWS_ONLY)}
    assert allowed
    assert knowing - allowed == {ROOT / "config.d/checkpoints.conf"}


def test_no_two_classes_share_a_name():
    nodes = [node for file in PACKAGE.rglob("*.py") for node in ast.parse(file.read_text()).body]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert "Instance" in names
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
