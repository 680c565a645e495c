"""All that the analysis may ask about the world outside one module."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from gpulint.diagnostics import Span
from gpulint.syntax.nodes import Module


class LaunchMask(Struct, frozen=True):
    """A `CUDA_VISIBLE_DEVICES` value set for a module by a shell script or a notebook magic."""

    value: str
    span: Span


class Project(Protocol):
    """A module's result depends only on the answers given here, which is what makes it cacheable."""

    @property
    def wrapper_classes(self) -> Sequence[str]:
        """The project's own DDP-like wrappers, as bare or dotted names."""

    @property
    def main_process_tests(self) -> Sequence[str]:
        """The project's own functions and attributes that are true on the main process alone."""

    def module(self, path: str) -> Module | None:
        """The facts of a module, or None if it cannot be read."""

    def resolve(self, name: str, importer: str) -> str | None:
        """The path of the project module that `importer` means by a dotted name (`a.b`, `.b`, `..`)."""

    def launch_masks(self, path: str) -> Sequence[LaunchMask]:
        """One mask for each launch of the module. Empty if some launch sets none, or none is known."""

    def requirements(self, package: str) -> Sequence[str]:
        """The version specifiers (`==1.5.0`, `>=1.4,<2`) that the project declares for a package."""
