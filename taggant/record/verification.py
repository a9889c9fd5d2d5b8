"""Check a bundle with no server, against a key and a manifest that came from somewhere else."""

import json
import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from taggant import limits
from taggant.errors import TooLarge, blaming_input
from taggant.options import DEFAULT_LEVEL, HIGHEST_LEVEL

from .bundle import ARBITER_FILES, BUNDLE_FORMAT, CONTENTS, MANIFEST_FORMAT, SUCCESSIONS
from .chain import chain_faults
from .signing import canonical, read_signed, sha256, with_successors

# Processors and library versions differ in the last digits. P-values are compared as logarithms.
TOLERANCE = 0.02


@dataclass
class Verification:
    checked: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    # What the checker should know, though nothing differs.
    notes: list[str] = field(default_factory=list)

    def expect(self, claim: str, differences: list[str]) -> None:
        self.differences += differences
        if not differences:
            self.checked.append(claim)


def verify_bundle(path: Path, public_key: bytes, manifest: bytes | None) -> Verification:
    result = Verification()
    with blaming_input("the bundle is not a readable zip"), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.BUNDLE_BYTES:
            raise TooLarge(f"the bundle expands to more than {limits.BUNDLE_BYTES // limits.MIB} MiB")
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
        files = {name: archive.read(name) for name in names}
    with blaming_input(f"{SUCCESSIONS} cannot be read"):
        public_key = with_successors(public_key, json.loads(files.get(SUCCESSIONS, "[]"))[: limits.KEY_CHANGES])
    contents, is_signed = read_signed(files.pop(CONTENTS, b""), public_key, BUNDLE_FORMAT, CONTENTS)
    result.expect("the bundle is signed by this key", [] if is_signed else [f"{CONTENTS} is not signed by this key"])
    if is_signed:
        repeated = ["a file name appears twice"] * (len(set(names)) != len(names))
        result.expect("every file is as it was signed", repeated + _file_differences(contents["files"], files))
    if result.differences:
        return result

    case = json.loads(files["case.json"])
    if case["accused"] is None:
        result.expect(
            "the case names nobody",
            ["a manifest was given, but the case names nobody"] * (manifest is not None),
        )
    elif manifest is None:
        result.differences.append("the case names a buyer, and that buyer's own manifest was not given")
    else:
        _verify_accusation(result, case, files, *read_signed(manifest, public_key, MANIFEST_FORMAT, "the manifest"))
    return result


def _file_differences(signed: dict[str, str], files: dict[str, bytes]) -> list[str]:
    return (
        [f"{name} is missing" for name in signed if name not in files]
        + [f"{name} was added" for name in files if name not in signed]
        + [f"{name} was changed" for name, data in files.items() if signed.get(name, sha256(data)) != sha256(data)]
    )


def _verify_accusation(
    result: Verification,
    case: dict[str, Any],
    files: dict[str, bytes],
    manifest: dict[str, Any],
    is_signed: bool,
) -> None:
    result.expect("the manifest is signed by this key", [] if is_signed else ["the manifest is not signed by this key"])
    if not is_signed:
        return
    accused = case["accused"]
    stated = {name: accused[name] for name in ("copy_id", "buyer_id", "file_sha256")} | accused["commitments"]
    stated["preprocessing"] = sha256(canonical(case["classifier"]))
    stated |= {name: sha256(files[path]) for name, path in ARBITER_FILES.items() if path in files}
    promised = manifest | manifest["commitments"]
    result.expect(
        "the copy, secret, model and recipe are those of the manifest",
        [
            f"{name}: the bundle has {value}, the manifest {promised[name]}"
            for name, value in stated.items()
            if value != promised[name]
        ],
    )
    journal = json.loads(files["journal.json"])
    result.expect(
        "the journal runs unbroken from the manifest's head",
        chain_faults(journal, [case["journal_head"]], after=manifest["journal_head"]),
    )
    _verify_level(result, case, manifest)
    # The network may be a program, so it is loaded only when everything about it has held.
    if not result.differences and ARBITER_FILES["secret"] in files:
        _verify_figures(result, case, files)


def _verify_level(result: Verification, case: dict[str, Any], manifest: dict[str, Any]) -> None:
    level, p_case = case["level"], case["accused"]["scores"]["p_case"]
    if "level" in manifest:
        changed = [f"level: the bundle has {level}, the manifest {manifest['level']}"] * (level != manifest["level"])
        result.expect("the level is that of the manifest", changed)
    else:
        result.notes.append(
            f"the manifest does not state a level, so {level} is the seller's word; the default is {DEFAULT_LEVEL}"
        )
    is_under = level is not None and p_case is not None and 0 < p_case < level <= HIGHEST_LEVEL
    result.expect(
        "the case p-value is under the level",
        [] if is_under else [f"p_case: {p_case} does not name a buyer at the level {level}"],
    )


def _verify_figures(result: Verification, case: dict[str, Any], files: dict[str, bytes]) -> None:
    from .rescoring import rescore

    scoring, found = rescore(case, files)
    # Bundles of format 1 do not say.
    used, stated = case.get("scoring", 1), case["accused"]["scores"]
    terms = case.get("terms") or {}
    if terms.get("testimony"):
        result.notes.append(
            "what the copies say where the images were found is the seller's word: they are other buyers'"
        )
    if terms.get("is_discounted"):
        result.notes.append(
            "the case left out what earlier traces had shown of this secret, so its p-values may be larger"
        )
        found |= {name: max(found[name], stated[name]) for name in ("p_value", "p_case")}
    if used == scoring:
        result.expect(
            "the buyer's score comes out the same when computed again",
            [
                f"{name}: the bundle says {stated[name]:.4g}, and it is {figure:.4g}"
                for name, figure in found.items()
                if not _agree(name, figure, stated[name])
            ],
        )
    elif used > scoring:
        result.differences.append(f"the case used scoring {used}, and this Taggant has only {scoring}; upgrade it")
    else:
        result.notes += [
            f"{name}: {stated[name]:.4g} by the case's scoring {used}, and {figure:.4g} by today's scoring {scoring}"
            for name, figure in found.items()
        ]
    result.expect(
        "the buyer is still named by today's scoring",
        [] if found.get("p_case", 1) < case["level"] else ["the buyer is not named by today's scoring"],
    )


def _agree(name: str, found: float, stated: float) -> bool:
    scale = float if name == "dol" else math.log
    return math.isclose(scale(found), scale(stated), rel_tol=TOLERANCE, abs_tol=TOLERANCE)
