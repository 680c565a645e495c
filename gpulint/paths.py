"""One path as seen from another, with forward slashes."""

import os


def path_within(path: str, folder: str) -> str | None:
    """Both are absolute. Empty for the folder itself, None outside it."""
    if path == folder:
        return ""
    prefix = folder if folder.endswith(os.sep) else folder + os.sep
    return path[len(prefix) :].replace(os.sep, "/") if path.startswith(prefix) else None


def path_from(path: str, base: str) -> str:
    """Climbs out of `base` with `..` where it must."""
    try:
        return os.path.relpath(path, base).replace(os.sep, "/")
    except ValueError:  # on another Windows drive
        return path.replace(os.sep, "/")


def display_path(path: str) -> str:
    """From the working directory. Not yet `printable`."""
    return path_from(path, os.getcwd())


def as_argument(path: str) -> str:
    """So that a command does not take it for a flag."""
    return f"./{path}" if path.startswith("-") and path != "-" else path
