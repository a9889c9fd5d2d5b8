import os
import re
import subprocess
import sys
import zipfile

import pytest

from taggant.demo.local import COMMAND
from taggant.errors import NotFound
from taggant.record.bundle import write_bundle
from taggant.record.signing import public_pem


@pytest.mark.parametrize("arguments", ["--help", "evaluate --help", "buyers add a", "models list", "cases list"])
def test_commands_without_tensors_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments.split()]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imported and "torch" not in imported


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("buyers suspend nobody", "there is no buyer 'nobody'"),
        ("buyers add --csv missing.csv", "missing.csv"),
        ("models add m --samples x --recipe magic", "magic"),
        ("issue", "MODEL"),
        ("restore .", "not a backup"),
        ("worker", "TAGGANT_BROKER_URL"),
    ],
)
def test_bad_input_gets_one_line_with_the_cause(arguments, cause, tmp_path):
    done = subprocess.run([*COMMAND, *arguments.split()], capture_output=True, text=True, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode and line.startswith("error: ") and cause in line


def test_a_name_is_printed_as_text(taggant):
    taggant("buyers", "add", "[red]Acme[/] :smile:")
    assert "[red]Acme[/] :smile:" in taggant("buyers", "list")


def test_a_token_comes_out_whole_on_a_narrow_ascii_terminal():
    primary, terminal = os.openpty()
    environment = os.environ | {"COLUMNS": "40", "PYTHONIOENCODING": "ascii"}
    subprocess.run([*COMMAND, "buyers", "add", "Müller " * 20], stdout=terminal, env=environment, check=True)
    assert re.search(rb"tgt_[\w-]{43}", os.read(primary, 65536))


@pytest.mark.parametrize(
    "arguments",
    [
        ["copies", "export", "{model}", "", "--output", "{output}"],
        ["copies", "export", "", "{buyer}", "--output", "{output}"],
        ["copies", "list", "--buyer", " "],
        ["cases", "bundle", "{case}", "--buyer", "", "--arbiter", "--output", "{output}"],
        ["trace", "{model}", __file__, "--true-label", "0", "--case", ""],
    ],
)
def test_an_empty_reference_is_refused(arguments, embedded, sale, case, taggant, tmp_path, monkeypatch):
    monkeypatch.setenv("TAGGANT_HOME", embedded.environment["TAGGANT_HOME"])
    names = {"model": sale.model["id"], "buyer": case["named"][0], "case": case["id"], "output": tmp_path / "file"}
    with pytest.raises(NotFound, match="is empty"):
        taggant(*(argument.format(**names) for argument in arguments))
    assert not names["output"].exists()


def test_escape_codes_never_reach_the_terminal(taggant, tmp_path):
    name, key = "\x1b]0;title\x07\x9b2J\u202e", os.urandom(32)
    (tmp_path / f"{name}.csv").write_text("no header")
    (tmp_path / "key").write_text(public_pem(key))
    (tmp_path / "bundle").write_bytes(write_bundle({}, key))
    with zipfile.ZipFile(tmp_path / "bundle", "a") as bundle:
        bundle.writestr(name, "")
    for arguments in (
        ["buyers", "add", "--csv", f"{name}.csv"],
        ["buyers", "add", "--csv", f"{name}-missing"],
        ["verify", "bundle", "--public-key", "key"],
        ["restore", "a", name],
    ):
        done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, cwd=tmp_path)
        output = done.stdout + done.stderr
        assert "title" in output and output.replace("\n", "").isprintable(), arguments
