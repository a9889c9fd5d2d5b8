"""JSON documents signed with the seller's Ed25519 key."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from taggant.errors import InvalidInput, blaming_input

SUCCESSION_FORMAT = "taggant-succession-1"
PEM_BLOCK = re.compile(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def public_pem(private_bytes: bytes) -> str:
    key = Ed25519PrivateKey.from_private_bytes(private_bytes).public_key()
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def sign(private_bytes: bytes, statement: dict[str, Any]) -> str:
    """A statement names its `format`, so that one kind of document cannot pass for another."""
    signature = Ed25519PrivateKey.from_private_bytes(private_bytes).sign(canonical(statement))
    return json.dumps({"statement": statement, "signature": base64.b64encode(signature).decode()}, indent=2)


def succession(old_private: bytes, new_private: bytes) -> str:
    """The old key's word that the new one is the seller's too."""
    keys = {"previous": public_pem(old_private), "next": public_pem(new_private)}
    return sign(old_private, {"format": SUCCESSION_FORMAT} | keys)


def with_successors(pem: bytes, successions: Iterable[str]) -> bytes:
    """These keys, and the later ones that they vouch for."""
    for document in successions:
        statement, is_signed = read_signed(document.encode(), pem, SUCCESSION_FORMAT, "a change of key")
        pem += b"\n" + statement["next"].encode() if is_signed else b""
    return pem


def read_signed(document: bytes, pem: bytes, expected_format: str, name: str) -> tuple[dict[str, Any], bool]:
    """The statement, and whether any of these keys signed it."""
    with blaming_input("the public key cannot be read"):
        keys = list(map(serialization.load_pem_public_key, PEM_BLOCK.findall(pem) or [pem]))
    if not all(isinstance(key, Ed25519PublicKey) for key in keys):
        raise InvalidInput("the public key is not an Ed25519 key")
    with blaming_input(f"{name} is not a signed document"):
        parsed = json.loads(document, object_pairs_hook=_without_repeats)
        if set(parsed) != {"statement", "signature"} or parsed["statement"]["format"] != expected_format:
            raise InvalidInput(f"{name} is not of the format {expected_format}")
        signed = base64.b64decode(parsed["signature"], validate=True), canonical(parsed["statement"])
        return parsed["statement"], any(_has_signed(key, *signed) for key in keys)


def _has_signed(key: Any, signature: bytes, text: bytes) -> bool:
    with suppress(InvalidSignature):
        key.verify(signature, text)
        return True
    return False


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A reader would see the first of two, and the signature would cover the second.
    if len(dict(pairs)) != len(pairs):
        raise ValueError("a name is repeated")
    return dict(pairs)
