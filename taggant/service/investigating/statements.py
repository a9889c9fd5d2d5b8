"""What an investigator hands in and says of it, as typed. Light enough for a client with no database."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, Literal

from taggant import limits
from taggant.errors import InvalidInput
from taggant.store.storage import digest_of_content

Detail = Literal["true_label", "attacked_label", "original", "found_at", "box"]


@dataclass(frozen=True)
class Upload:
    name: str
    file: IO[bytes]

    @cached_property
    def sha256(self) -> str:
        return digest_of_content(self.file)

    def read(self, most: int = limits.IMAGE_BYTES + 1) -> bytes:
        self.file.seek(0)
        return self.file.read(most)

    @property
    def is_archive(self) -> bool:
        return self.read(2) == b"PK"


@dataclass(frozen=True)
class Statement:
    """As typed. None says nothing."""

    image: Upload | None = None
    true_label: str | None = None
    attacked_label: str | None = None
    original: Upload | None = None
    found_at: str | None = None
    box: str | None = None

    @property
    def uploads(self) -> list[Upload]:
        return [each for each in (self.image, self.original) if each]


@dataclass(frozen=True)
class Correction:
    # None of them means all.
    numbers: Sequence[int] = ()
    statement: Statement = field(default_factory=Statement)
    cleared: Sequence[Detail] = ()
    is_withdrawal: bool = False
    victims: Sequence[str] = ()
    withdrawn_victims: Sequence[str] = ()


def pair_with_images(images: Sequence[Upload], **columns: Sequence[Any]) -> list[Statement]:
    """Pair repeated fields with the images. One entry stands for all but as an original, and an empty one for none."""
    spread = {}
    for name, values in columns.items():
        if len(values) not in (0, len(images), 0 if name == "original" else 1) and any(values):
            what = {"found_at": "buyers where they were found", "box": "boxes"}.get(name, f"{name.replace('_', ' ')}s")
            raise InvalidInput(f"there are {len(images)} images and {len(values)} {what}; give one for each")
        spread[name] = values if len(values) == len(images) else [values[0] if values else None] * len(images)
    return [Statement(image, **{name: spread[name][place] for name in spread}) for place, image in enumerate(images)]
