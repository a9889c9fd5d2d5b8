"""Text that is safe to show, whoever wrote it."""

import unicodedata

# Controls, lone surrogates, and the overrides that would show one buyer's name as another's.
_UNFIT_CATEGORIES = {"Cc", "Cs"}
_OVERRIDES = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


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
