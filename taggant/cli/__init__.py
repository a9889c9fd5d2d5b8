"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import gc
import sys

from taggant.errors import TaggantError
from taggant.text import printable


def main() -> None:
    # Searching freshly imported libraries for garbage, here and again at exit, took a fifth of a short command.
    gc.set_threshold(100_000)
    from typer import TyperException

    from .root import app

    # A name that the terminal cannot show must not cost the token beside it.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(app(prog_name="taggant", standalone_mode=False))
    except TyperException as error:
        # A group that is given no command answers with its help.
        message = error.format_message()
        sys.exit(message if message.startswith("Usage:") else f"error: {printable(' '.join(message.splitlines()))}")
    except TaggantError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(printable(f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")))
    finally:
        gc.freeze()
