"""Loads the fixture programs and runs the rules on them."""

import os
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from gpulint.engine import Options, Workspace

FIXTURES = Path(__file__).parents[2] / "fixtures"
CASES = sorted((FIXTURES / "rules").glob("GPU*/*"))
PROGRAMS = sorted((FIXTURES / "programs").glob("*/*/"))
EXPECTATION = re.compile(r"# expect: ([A-Z0-9, ]+)")


def case_id(case):
    return f"{case.parent.name}/{case.stem}"


def copy_case(case, folder):
    if case.is_dir():
        shutil.copytree(case, folder, dirs_exist_ok=True)
    else:
        shutil.copy(case, folder)
    (folder / "gpulint.toml").touch()
    return folder


def findings_in(folder):
    return Workspace().check([folder], Options(cache=False)).findings


def relative_findings_in(folder):
    return tuple(
        replace(each, location=replace(each.location, path=os.path.relpath(each.location.path, folder)))
        for each in findings_in(folder)
    )


@cache
def plain_findings(case):
    """Of the case as it stands, which several tests compare with. Ask before patching anything."""
    with tempfile.TemporaryDirectory() as folder:
        return relative_findings_in(copy_case(case, Path(folder)))


def expected_in(folder):
    return {
        (file.name, number, code.strip())
        for file in folder.rglob("*.py")
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1)
        for codes in EXPECTATION.findall(line)
        for code in codes.split(",")
    }


def found_in(folder, case):
    return places_of(findings_in(folder), case)


def places_of(findings, case):
    """The advice of GPU109 applies to most scripts, so only its own cases spell it out."""
    return {
        (Path(finding.location.path).name, finding.location.line, finding.code)
        for finding in findings
        if finding.code != "GPU109" or case.parent.name == "GPU109"
    }
