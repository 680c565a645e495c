"""How a check runs."""

from collections.abc import Callable

from msgspec import Struct

Progress = Callable[[str, int, int], None]
"""Called with the stage (such as `Reading`), the files done and their total. Not called on a cached run.

It is called again while workers are silent.
An exception from it ends the check, and the workspace keeps the work that was done.
"""


class Options(Struct, frozen=True, kw_only=True):
    root: str | None = None
    """A folder that is a project's root whatever it holds: that of the configuration, if there is one.

    Files outside it, or in a project nested within it, still get their own nearest root.
    """
    exclude: tuple[str, ...] = ()
    """Patterns in .gitignore's syntax, relative to `root` or else the working directory. They hold for named files."""
    respect_gitignore: bool = True
    wrapper_classes: tuple[str, ...] = ()
    main_process_tests: tuple[str, ...] = ()
    honour_noqa: bool = True
    """False leaves `# noqa` comments to flake8. `# gpulint:` comments always hold."""
    cache: bool = True
    cache_dir: str | None = None
    """Defaults to `.gpulint_cache` in each project's root."""
    jobs: int | None = None
    """The most worker processes to use. Defaults to the number of usable cores."""
    hurry: bool = False
    """Where a change outdates other modules than those asked for, their last outcomes stand in until a later check."""
    progress: Progress = lambda stage, done, total: None
