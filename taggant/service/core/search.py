"""Searches that ignore letter case, accents and stray spaces, alike in both databases."""

import re
import unicodedata
from collections import defaultdict
from functools import cache

from sqlalchemy import ColumnElement, SQLColumnExpression, or_

from taggant.text import name_key

from .lookup import clean_name

# Latin, Greek and Cyrillic.
CASED = range(0x2000)
# Unicode does not take these apart.
STROKED = str.maketrans("\u00f8\u0142\u0111\u0131", "oldi")


def words_in(search: str) -> list[str]:
    return clean_name(search, "search").split() if name_key(search) else []


def has_word(word: str, *columns: SQLColumnExpression[str]) -> ColumnElement[bool]:
    letters = [_bare(letter) for letter in word if name_key(letter)]
    pattern = "".join(f"(?:[{_spellings_of(letter)}]|{re.escape(letter.casefold())})" for letter in letters)
    return or_(*(column.regexp_match(pattern) for column in columns))


def _spellings_of(letter: str) -> str:
    return re.escape(_spellings().get(letter, letter))


def _bare(letter: str) -> str:
    return unicodedata.normalize("NFD", letter.lower())[0].translate(STROKED) if ord(letter) in CASED else letter


@cache
def _spellings() -> dict[str, str]:
    found = defaultdict[str, str](str)
    for letter in map(chr, CASED):
        found[_bare(letter)] += letter
    return found
