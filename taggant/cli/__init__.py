"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import sys

from taggant.errors import TaggantError


def main() -> None:
    from .root import app

    try:
        app(prog_name="taggant")
    except TaggantError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
