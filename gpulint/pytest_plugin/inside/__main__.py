import sys
from pathlib import Path

from gpulint.pytest_plugin import exchange
from gpulint.pytest_plugin.inside import launcher

if __name__ == "__main__":  # a worker that a test spawns imports this file again
    launcher.run(exchange.load(Path(sys.argv[1])))
