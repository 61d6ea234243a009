"""Imports point one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "condor_cloud_hooks"
SHARED = {"annex", "atomic", "bundle", "condor", "knob_forms", "tcp", "__version__"}
MAY_IMPORT = {
    "node": set(),
    "pool": set(),
    "aws": set(),
    "checkpoints": {"aws", "pool"},
    "manage": {"aws", "pool"},
    "scale": {"aws", "pool", "manage"},
    "web": {"aws", "pool", "manage"},
}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_layer_imports_only_those_below_it(layer):
    trees = [ast.parse(file.read_text()) for file in (PACKAGE / layer).glob("*.py")]
    upward = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level == 2]
    imported = {(node.module or name.name).partition(".")[0] for node in upward for name in node.names}
    assert imported
    assert imported <= SHARED | MAY_IMPORT[layer]
