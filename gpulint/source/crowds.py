"""Tells YAML and JSON files that may be settings from those that are data, without opening any."""

import re
from collections.abc import Mapping, Sequence

_CROWD = 200
_MOST_FILES = {"json": 100, "yaml": 500}
_ABOUT_RUNS = re.compile(r"deepspeed|accelerate|fsdp|zero|stage|(?:^|/)ds[-_/]", re.IGNORECASE)


def likely_settings(names_by_folder: Mapping[str, Sequence[str]]) -> list[str]:
    """A crowded folder holds data. Of the rest, those named after a way to run come first, then the shallowest.

    Each folder is empty or ends in a slash.
    """
    folders = [
        folder
        for folder, names in names_by_folder.items()
        if len(names) <= _CROWD and not folder.startswith(".") and "/." not in folder
    ]
    paths = [folder + name for folder in folders for name in names_by_folder[folder]]
    if len(paths) > min(_MOST_FILES.values()):
        paths.sort(key=lambda path: (_ABOUT_RUNS.search(path) is None, path.count("/"), path))
    as_json = [path for path in paths if path.endswith(".json")]
    as_yaml = [path for path in paths if not path.endswith(".json")]
    return as_json[: _MOST_FILES["json"]] + as_yaml[: _MOST_FILES["yaml"]]
