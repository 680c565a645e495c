import pytest

from gpulint import catalog
from gpulint.diagnostics import Severity


def test_a_rule_is_read_from_its_page():
    rule = catalog.rules()["GPU109"]
    assert (rule.code, rule.name, rule.severity) == ("GPU109", "script-cuda", Severity.NOTE)
    assert rule.page.splitlines()[2] == rule.summary


def test_every_page_agrees_with_its_file_name():
    for rule in catalog.rules().values():
        assert rule.page.startswith(f"# {rule.code}: {rule.name}\n")
        assert rule.summary.endswith(".")
        assert rule.severity in Severity


@pytest.mark.parametrize(
    ("selector", "codes"),
    [
        ("GPU101", {"GPU101"}),
        ("wrapper-bypass", {"GPU201"}),
        ("GPU00", {"GPU001", "GPU002"}),
        ("GPU", set(catalog.rules())),
        ("ALL", set(catalog.rules())),
        ("wrapper", set()),
        ("G", set()),
        ("", set()),
    ],
)
def test_selectors(selector, codes):
    assert catalog.codes_for(selector) == codes


@pytest.mark.parametrize(
    ("typo", "meant"),
    [
        ("gpu101", "GPU101"),
        ("GPU200", "GPU201"),
        ("GUP101", "GPU101"),
        ("hardcoded_cuda", "hardcoded-cuda"),
        ("wraper-bypass", "wrapper-bypass"),
        ("E501", None),
    ],
)
def test_the_nearest_rule(typo, meant):
    assert catalog.nearest(typo) == meant
