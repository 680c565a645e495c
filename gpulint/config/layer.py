"""The settings that one source gives: a configuration file, or the command line."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from gpulint import catalog
from gpulint.diagnostics import Severity
from gpulint.errors import UserError


class Layer(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """None means "not given". Each field is a configuration key and a flag of the same name."""

    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    per_file_ignores: dict[str, tuple[str, ...]] | None = None
    exclude: tuple[str, ...] | None = None
    extend_exclude: tuple[str, ...] = ()
    respect_gitignore: bool | None = None
    fail_on: Severity | None = None
    wrapper_classes: tuple[str, ...] | None = None
    main_process_tests: tuple[str, ...] | None = None
    baseline: str | None = None
    cache_dir: str | None = None


_RULES = 'a list of codes, prefixes or rule names, such as ["GPU101", "GPU2"]'
_PATTERNS = 'a list of patterns, such as ["third_party", "scripts/old_*.py"]'
EXPECTED = {
    "select": _RULES,
    "extend-select": _RULES,
    "ignore": _RULES,
    "per-file-ignores": 'a table from patterns to lists of rules, such as { "tests/*" = ["GPU101"] }',
    "exclude": _PATTERNS,
    "extend-exclude": _PATTERNS,
    "respect-gitignore": "true or false",
    "fail-on": '"error", "warning" or "note"',
    "wrapper-classes": 'a list of class names, such as ["MyDDP", "mylib.parallel.Wrapper"]',
    "main-process-tests": 'a list of function or attribute names, such as ["is_leader", "comm.is_chief"]',
    "baseline": "a file's path",
    "cache-dir": "a folder's path",
}


def read_layer(table: Mapping[str, Any], file: str | None) -> Layer:
    """Validates a table of keys. Errors name the `file`, or else the flag."""
    for key, value in table.items():
        if key not in EXPECTED:
            raise UserError(f"{file}: unknown key `{key}`. {_key_advice(key)}")
        where = _where(key, file)
        try:
            msgspec.convert({key: value}, Layer)
        except msgspec.ValidationError:
            raise UserError(f"{where} must be {EXPECTED[key]}") from None
        _check_value(key, value, where)
    layer = msgspec.convert(table, Layer)
    if layer.select == () and not layer.extend_select:  # often an unset shell variable, and every run would pass
        raise UserError(f"{_where('select', file)} names no rule, so nothing would be checked. `ALL` names them all.")
    return layer


def unknown_rule(selector: str) -> str:
    guess = catalog.nearest(selector)
    advice = "`gpulint rules` lists them."
    if guess:
        rule = catalog.rules().get(guess)
        advice = f"Did you mean `{guess}` ({rule.name})?" if rule else f"Did you mean `{guess}`?"
    return f"unknown rule `{selector}`. {advice}"


def _where(key: str, file: str | None) -> str:
    return f"{file}: `{key}`" if file else f"--{key}"


def _check_value(key: str, value: Any, where: str) -> None:
    if key in ("select", "extend-select", "ignore"):
        _check_rules(value, where)
    elif key == "per-file-ignores":
        _check_patterns(value, where)
        for selectors in value.values():
            _check_rules(selectors, where)
    elif key in ("exclude", "extend-exclude"):
        _check_patterns(value, where)
    elif key in ("wrapper-classes", "main-process-tests"):
        for name in value:
            if not all(part.isidentifier() for part in name.split(".")):
                raise UserError(f"{where}: `{name}` is not a name. It must be {EXPECTED[key]}")
    elif key in ("baseline", "cache-dir") and (not value or "\0" in value):
        raise UserError(f"{where} must be {EXPECTED[key]}")


def _check_rules(selectors: Iterable[str], where: str) -> None:
    for selector in selectors:
        if not catalog.codes_for(selector):
            raise UserError(f"{where}: {unknown_rule(selector)}")


def _check_patterns(patterns: Iterable[str], where: str) -> None:
    for pattern in patterns:
        if not pattern.strip("! "):
            raise UserError(f"{where}: a pattern is empty")
        if pattern.startswith("^") or pattern.endswith("$"):  # as black and pre-commit write theirs
            raise UserError(f"{where}: `{pattern}` is a regular expression, and patterns are written as in .gitignore")


def _key_advice(key: str) -> str:
    import difflib

    if key in ("lint", "tool"):
        return "The keys stand directly under [tool.gpulint] in pyproject.toml, and at the top of gpulint.toml."
    if key == "extend-ignore":  # flake8's key, which looks more like `per-file-ignores` than like what it means
        return "Did you mean `ignore`?"
    guesses = difflib.get_close_matches(key.lower().replace("_", "-"), EXPECTED, n=1)
    return f"Did you mean `{guesses[0]}`?" if guesses else f"The keys are {', '.join(EXPECTED)}."
