from tests.cli.harness import project

__all__ = ["project"]
