"""Text that is safe to show and to compare, whoever wrote it."""

import re
import unicodedata

# Controls, lone surrogates, and the overrides that would show one buyer's name as another's.
_UNFIT_CATEGORIES = {"Cc", "Cs"}
_OVERRIDES = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
# Beside format characters: the grapheme joiner, Hangul's fillers, the blank of Braille and the variation selectors.
_BLANKS = re.compile("[\u034f\u115f\u1160\u3164\uffa0\u2800\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def caseless(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def name_key(name: str) -> str:
    """The same for two names that a reader could not tell apart but by their letter case."""
    return caseless("".join(each for each in _BLANKS.sub("", name) if unicodedata.category(each) != "Cf"))


def is_fit(text: str) -> bool:
    return not any(unicodedata.category(letter) in _UNFIT_CATEGORIES or letter in _OVERRIDES for letter in text)


def printable(text: str) -> str:
    """One line, with whatever a terminal would obey spelt out instead."""
    if text.isprintable():
        return text
    return "".join(letter if is_fit(letter) else ascii(letter)[1:-1] for letter in text)


def shown(cell: object) -> str:
    """A table's cell as text."""
    return f"{cell:.3g}" if isinstance(cell, float) else "" if cell is None else printable(str(cell))
