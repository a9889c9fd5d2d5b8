"""Backups and restores by the command line, starting from format 1's small home."""

import json
import os
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from taggant.demo.local import COMMAND
from taggant.errors import InvalidInput

FIXTURE = Path(__file__).with_name("formats") / "format-1.zip"


@pytest.fixture
def evidence(tmp_path, monkeypatch):
    zipfile.ZipFile(FIXTURE).extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())["evidence"]["keyed"]


def edit(home, statement):
    with closing(sqlite3.connect(f"{home}/taggant.db")) as database, database:
        database.execute(statement)


def command(*arguments, before=()):
    return subprocess.run([*before, *COMMAND, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("way_back", ["restored", "used as a home", "restored from format 1"])
def test_a_download_after_the_backup_does_not_shield_the_guilty(way_back, evidence, taggant, monkeypatch):
    edit("home", "UPDATE copies SET first_downloaded_at = NULL")
    if "format 1" in way_back:
        Path("home").rename("backup")
    else:
        taggant("backup", "backup")
        assert not taggant("trace", "keyed", *evidence, "--json")["named"]
    monkeypatch.setenv("TAGGANT_HOME", "backup" if way_back == "used as a home" else "new")
    if way_back != "used as a home":
        taggant("restore", "backup")
    case = taggant("trace", "keyed", *evidence, "--json")
    assert case["verdict"] == "identified" and "restored from a backup" in case["notices"][0]
    taggant("cases", "bundle", case["id"], "--output", "case.zip")
    taggant("verify", "case.zip", "--public-key", "seller.pem", "--manifest", "keyed-acme.manifest.json")


def test_damage_is_listed_and_all_else_is_saved_and_restored(evidence, taggant, monkeypatch):
    copies = {(c["model_name"], c["buyer_name"]): c for c in taggant("copies", "list", "--json")["items"]}
    changed, lost, idle = (copies[key] for key in (("keyed", "bolt"), ("paper", "bolt"), ("keyed", "idle")))
    next(Path("home").rglob(changed["sha256"])).write_bytes(b"rot")
    next(Path("home").rglob(lost["sha256"])).unlink()
    edit("home", f"UPDATE secrets SET safetensors = x'00' WHERE copy_id = '{idle['id']}'")
    for verb in ("backup", "restore"):
        done = command(verb, "backup")
        assert done.returncode == 1 and len(done.stderr.splitlines()) == 4
        assert all(name in done.stderr for name in (changed["sha256"], lost["sha256"], idle["id"]))
        monkeypatch.setenv("TAGGANT_HOME", "new")
    case = taggant("trace", "keyed", *evidence, "--json")
    assert case["named"] == [copies["keyed", "acme"]["buyer_id"]] and idle["id"] in case["notices"][0]


@pytest.mark.parametrize("was_opened", [False, True])
def test_an_empty_home_is_not_backed_up(was_opened, taggant, home, tmp_path):
    if was_opened:
        taggant("models", "list")
    with pytest.raises(InvalidInput, match="nothing to back up"):
        taggant("backup", tmp_path / "backup")
    assert not (tmp_path / "backup").exists() and home.exists() == was_opened


SPOILT = {
    "zero bytes": lambda whole: b"",
    "half": lambda whole: whole[: len(whole) // 8192 * 4096],
    "its last bytes lost": lambda whole: whole[:-100],
    "not a database": lambda whole: b"text" * 1024,
    "a page of zeros": lambda whole: whole[:8192] + bytes(4096) + whole[12288:],
}


@pytest.mark.parametrize("how", SPOILT)
def test_a_spoilt_database_is_refused_and_changes_nothing(how, evidence, taggant, monkeypatch):
    taggant("backup", "backup")
    Path("backup/taggant.db").write_bytes(SPOILT[how](Path("backup/taggant.db").read_bytes()))
    monkeypatch.setenv("TAGGANT_HOME", "new")
    taggant("tokens", "add", "kept")
    with pytest.raises(InvalidInput, match="cannot be restored"):
        taggant("restore", "backup")
    assert taggant("tokens", "list", "--json")["total"] == 1


def test_a_read_only_backup_is_restored_and_left_as_it_was(evidence, taggant):
    backup = Path("home").rename("backup")
    paths = [backup, *backup.rglob("*")]
    before = {path: path.read_bytes() for path in paths if path.is_file()}
    for path in paths:
        path.chmod(0o500 if path.is_dir() else 0o400)
    # Root would ignore the modes.
    done = command("restore", "backup", before=["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0))
    assert done.returncode == 0, done.stderr
    assert {path: path.read_bytes() for path in backup.rglob("*") if path.is_file()} == before
    assert taggant("trace", "keyed", *evidence, "--json")["named"]
