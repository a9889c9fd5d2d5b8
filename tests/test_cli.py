import os
import re
import subprocess
import sys

import pytest

from taggant.demo.local import COMMAND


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
