import pytest

from condor_cloud_hooks.cli import autoscaler_findings
from condor_cloud_hooks.launcher import autoscaler_knobs
from condor_cloud_hooks.pool.site import Site

LIST = "CLOUD_ANNEX_AUTOSCALE"


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({LIST: "a.b, c", f"{LIST}_A_B": "--budget 5", f"{LIST}_C": "--spot", f"{LIST}RS_1F": "/libexec"}, {}),
        ({LIST: "burst", f"{LIST}_BRUST": "--budget 5"}, {"burst": f"correct the name of {LIST}_BRUST"}),
        ({LIST: "burst", f"{LIST}R_BURST": "--budget 5"}, {"burst": f"correct the name of {LIST}R_BURST"}),
        ({LIST: "burst"}, {"burst": "is not set"}),
        ({f"{LIST}R": "burst"}, {f"{LIST}R": "correct its name"}),
        ({LIST: "a", f"{LIST}_A": "--spot", f"{LIST}_A_BUDGET": "5"}, {f"{LIST}_A_BUDGET": "no annex"}),
        ({LIST: "a", f"{LIST}_A": "--bugdet 5"}, {"a": "--bugdet"}),
        ({LIST: "a", f"{LIST}_A": "--budget 5o"}, {"a": "'5o' is not"}),
        ({LIST: "a", f"{LIST}_A": "--constraint 'x"}, {"a": "quotation"}),
        ({LIST: "a", f"{LIST}_A": "--once"}, {"a": "do not keep running"}),
        ({LIST: "a", f"{LIST}_A": "--help"}, {"a": "runs no autoscaler"}),
    ],
)
def test_mistyped_knob_or_option_is_named(config, expected, monkeypatch):
    monkeypatch.setattr(autoscaler_knobs, "refused", dict)
    problems = autoscaler_findings.config_problems(Site(config))
    assert {name: expected.get(name, "?") in problem for name, problem in problems.items()} == dict.fromkeys(
        expected, True
    )
