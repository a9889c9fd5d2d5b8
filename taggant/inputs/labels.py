"""Labels as people give them: an index or a class name, in any letter case."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from taggant.errors import InvalidInput


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def whole_number(text: str) -> int | None:
    digits = text.strip().removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 10 else None


def is_wordnet_id(label: str) -> bool:
    return re.fullmatch(r"n\d{8}", plain(label)) is not None


@cache
def imagenet_classes() -> dict[str, str]:
    """The names of ImageNet's 1,000 classes by their WordNet ids, in order."""
    from timm.data import ImageNetInfo

    known = ImageNetInfo()
    return dict(zip(known.label_names(), known.label_descriptions(), strict=True))


class Labels:
    def __init__(self, class_names: Sequence[str]) -> None:
        self.names = list(class_names)
        self._by_name: dict[str, set[int]] = defaultdict(set)
        self._by_synonym: dict[str, set[int]] = defaultdict(set)
        for index, name in enumerate(self.names):
            self._by_name[plain(name)].add(index)
            # ImageNet's names are lists: "tench, Tinca tinca".
            for synonym in name.split(","):
                self._by_synonym[plain(synonym)].add(index)

    def index(self, label: str) -> int:
        """A name wins over an index, so a class called "3" is never taken for the fourth. "#3" is an index."""
        if label.strip() in self.names and self.names.count(label.strip()) == 1:
            return self.names.index(label.strip())
        number = whole_number(label)
        spelled = plain(label if number is None else str(number))
        matches = self._by_name.get(plain(label)) or self._by_name.get(spelled) or self._by_synonym.get(spelled)
        if not matches and is_wordnet_id(label) and plain(label) in imagenet_classes():
            matches = self._for_wordnet_id(plain(label))
        if matches and len(matches) > 1:
            choices = " or ".join(f"#{index}" for index in sorted(matches))
            raise InvalidInput(f"the label {label!r} names several classes; give {choices}")
        if matches:
            return min(matches)

        index = whole_number(label.strip().removeprefix("#"))
        if index is not None and index < len(self.names):
            if number is not None and all(whole_number(name) is not None for name in self.names):
                raise InvalidInput(f"the classes are named by numbers and none is {label!r}; an index is #{index}")
            return index
        near = difflib.get_close_matches(spelled, self._by_synonym, 1)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        raise InvalidInput(f"the label {label!r} is no class name and no index from 0 to {len(self.names) - 1}{hint}")

    def _for_wordnet_id(self, wordnet_id: str) -> set[int]:
        """By any of its names. Some classes share one, and ImageNet's own order settles those."""
        synonyms, index = imagenet_classes()[wordnet_id].split(","), list(imagenet_classes()).index(wordnet_id)
        matches = set[int]().union(*(self._by_synonym.get(plain(each), ()) for each in synonyms))
        return {index} if len(self.names) == len(imagenet_classes()) and (index in matches or not matches) else matches
