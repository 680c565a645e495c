"""The files that git tracks. Git is asked in a way that lets nothing in the checkout run."""

import os

from gpulint.paths import path_within

_TIMEOUT_SECONDS = 30
"""A repository's configuration can include a pipe, on which git would wait for ever."""
_GIT = "git.exe" if os.name == "nt" else "git"
_NO_COMMANDS = ("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", "--no-pager")
_NO_FETCHING = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
"""A partial clone fetches what its sparse index lacks, with commands that it names. Old gits know only the second."""


class GitFailed(Exception):
    """Says why git did not list the files."""


def tracked_paths(top: str) -> set[str]:
    """The absolute paths of the repository's files and of their folders. Raises `GitFailed`."""
    dot_git = os.path.join(top, ".git")
    # In a linked work tree or a submodule, `.git` is a file that points to the folder.
    if not (os.path.isfile(dot_git) or os.path.isfile(os.path.join(dot_git, "index"))):
        return set()
    paths: set[str] = set()
    for name in filter(None, _ls_files(top, dot_git).split("\0")):
        path = os.path.join(top, name.replace("/", os.sep))
        while len(path) > len(top) and path not in paths:
            paths.add(path)
            path = path.rpartition(os.sep)[0]
    return paths


def _ls_files(top: str, dot_git: str) -> str:
    import subprocess  # slow to import, and needed only once a path is ignored

    folders = _trusted_folders(top)
    git = next((path for folder in folders if _is_program(path := os.path.join(folder, _GIT))), None)
    if git is None:
        raise GitFailed("git is not on PATH")
    # In a hook, git's own variables may point to another repository or index.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            [git, *_NO_COMMANDS, "-C", top, "--git-dir", dot_git, "--work-tree", top, "ls-files", "-z"],
            cwd=os.path.dirname(git),
            env=environment | _NO_FETCHING | {"PATH": os.pathsep.join(folders)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise GitFailed(f"git gave no answer in {_TIMEOUT_SECONDS} seconds") from None
    except OSError as error:
        raise GitFailed(f"cannot run {git}: {error.strerror}") from None
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitFailed(complaint or f"git ended with status {done.returncode}")
    return os.fsdecode(done.stdout)


def _trusted_folders(top: str) -> list[str]:
    """PATH, less the working directory and the checkout, either of which could bring a `git` of its own."""
    checkout, working = os.path.realpath(top), os.path.realpath(os.curdir)
    folders = (os.path.realpath(folder) for folder in os.get_exec_path() if os.path.isabs(folder))
    return [folder for folder in folders if folder not in (checkout, working) and not path_within(folder, checkout)]


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
