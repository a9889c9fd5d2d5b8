"""Refusals whose message is written for the user. Anything else that is raised is a bug."""

from collections.abc import Iterator
from contextlib import contextmanager

from .text import printable


class TaggantError(Exception):
    status = 400

    def __str__(self) -> str:
        # Messages quote names from users' files.
        return printable(super().__str__())


class Unauthenticated(TaggantError):
    status = 401


class Forbidden(TaggantError):
    status = 403


class NotFound(TaggantError):
    status = 404


class Conflict(TaggantError):
    status = 409


class TooLarge(TaggantError):
    status = 413


class InvalidInput(TaggantError):
    status = 422


class TooManySignIns(TaggantError):
    status = 429


class Damaged(TaggantError):
    """Something stored is missing or no longer matches its hash."""

    status = 500


class Drifted(TaggantError):
    """A library no longer makes of a stored model what it made on the day of registration."""

    status = 500


class Unavailable(TaggantError):
    """Something that the service depends on is down or full. Trying again later may work."""

    status = 503


class CopyRejected(TaggantError):
    """A built copy failed a check before its release."""

    status = 422


def summary(error: BaseException) -> str:
    """A library's error as one short line."""
    return printable(" ".join(str(error).split())[:300]) or type(error).__name__


@contextmanager
def blaming_input(what: str) -> Iterator[None]:
    """Report whatever a library raises on a user's file as that file's fault."""
    try:
        yield
    except TaggantError:
        raise
    except Exception as error:
        raise InvalidInput(f"{what}: {summary(error)}") from error
