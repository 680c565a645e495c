import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first, where a user's `token.py` would pass for the library's and be run.
    home = os.path.dirname(os.path.dirname(__file__))
    if sys.path[0] != home and os.path.isdir(sys.path[0]) and os.path.samefile(sys.path[0], os.curdir):
        del sys.path[0]

    from gpulint.cli import main

    sys.exit(main())
