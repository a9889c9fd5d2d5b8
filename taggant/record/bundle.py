"""A case as a zip whose signed table of contents covers every file. docs/record.md has the layout."""

import io
import json
import zipfile
from collections.abc import Sequence

from .signing import sha256, sign

BUNDLE_FORMAT = "taggant-bundle-1"
MANIFEST_FORMAT = "taggant-manifest-1"
CONTENTS = "contents.json"
SUCCESSIONS = "successions.json"
PROBES = "arbiter/probes.zip"
# What an arbiter's bundle adds, by the manifest's commitment to each.
ARBITER_FILES = {
    "secret": "arbiter/secret.safetensors",
    "network": "arbiter/network",
    "recipe": "arbiter/recipe.safetensors",
}


def write_bundle(files: dict[str, bytes], private_bytes: bytes, successions: Sequence[str] = ()) -> bytes:
    """`successions` lead to this key from the earlier ones that a buyer may hold."""
    files = files | ({SUCCESSIONS: json.dumps(list(successions)).encode()} if successions else {})
    contents = sign(
        private_bytes,
        {"format": BUNDLE_FORMAT, "files": {name: sha256(data) for name, data in files.items()}},
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in ({CONTENTS: contents.encode()} | files).items():
            archive.writestr(name, data)
    return buffer.getvalue()
