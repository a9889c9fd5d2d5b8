"""`taggant trace` and `taggant cases` against a server, with its address and a token."""

import subprocess
import sys

import numpy as np
import pytest

from taggant.demo.local import COMMAND, free_port
from taggant.errors import TaggantError

from .pictures import SAME_PIXELS
from .stories import sell_and_attack, unique


@pytest.fixture(scope="module")
def sold(seller, digits):
    sale = sell_and_attack(seller, digits, buyers=2)
    sale.model = seller.call("PATCH", f"/v1/models/{sale.model['id']}", json={"name": unique("a/b ?#ü")})
    return sale


@pytest.fixture(autouse=True)
def through_server(seller, monkeypatch):
    token = seller.call("POST", "/v1/tokens", json={"name": unique("remote"), "role": "investigator"})["token"]
    monkeypatch.setenv("TAGGANT_SERVER", f"{seller.url}/")
    monkeypatch.setenv("TAGGANT_TOKEN", token)


def test_an_investigator_works_a_case_with_no_database_and_no_torch(sold, taggant, tmp_path, home):
    arguments = []
    for number, forgery in enumerate(sold.forgeries):
        (tmp_path / f"{number}.png").write_bytes(forgery.png)
        arguments += [tmp_path / f"{number}.png", "--true-label", f"#{forgery.true_label}"]
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "trace", sold.model["name"], *arguments]
    done = subprocess.run([*command, "--title", title := unique("far")], capture_output=True, text=True, check=True)
    assert f"sold to {sold.copies[0]['buyer_name']};" in done.stdout
    assert "httpx" in (imported := done.stderr.split()) and not {"torch", "sqlalchemy", "numpy"} & set(imported)

    (case,) = (each["id"] for each in taggant("cases", "list", "--search", title, "--open", "--json")["items"])
    (tmp_path / "original.png").write_bytes(sold.forgeries[0].original)
    fixed = taggant("cases", "correct", case, "--exhibit", 1, "--original", tmp_path / "original.png", "--json")
    assert fixed["changes"] == ["Image 1: original given."]
    (tmp_path / "log").mkdir()
    (tmp_path / "log/deep.png").write_bytes(SAME_PIXELS["png 16-bit"](np.full((32, 32, 3), 9, np.uint8)))
    added = taggant("trace", sold.model["id"], tmp_path / "log", "--case", case, "--json")
    assert added["attempt"] == 3 and any("had 16 bits of colour" in each for each in added["notices"])
    assert taggant("cases", "exhibits", case, "--attempt", 1, "--json")["total"] == len(sold.forgeries)
    taggant("cases", "update", case, "--note", "Seen", "--close")
    shown = taggant("cases", "show", case, "--json")
    assert shown["closed"] and shown["notes"][0]["text"] == "Seen"
    taggant("cases", "report", case, "--output", tmp_path / "report.html")
    taggant("cases", "bundle", case, "--output", tmp_path / "bundle.zip")
    assert "Tracing report" in (tmp_path / "report.html").read_text() and (tmp_path / "bundle.zip").stat().st_size
    with pytest.raises(TaggantError, match="not open to the role"):
        taggant("cases", "bundle", case, "--arbiter", "--output", tmp_path / "secret.zip")
    assert not home.exists()


@pytest.mark.parametrize(
    ("changes", "arguments", "cause"),
    [
        ({"TAGGANT_TOKEN": ""}, "cases list", "set TAGGANT_TOKEN"),
        ({"TAGGANT_SERVER": "localhost"}, "cases list", "must begin with"),
        ({"TAGGANT_SERVER": "http://127.0.0.1:{port}"}, "cases list", "could not be reached"),
        ({}, "cases show nothing", "there is no case 'nothing'"),
        ({}, "buyers add a", "unset TAGGANT_SERVER"),
    ],
)
def test_a_slip_is_named(changes, arguments, cause, taggant, monkeypatch):
    for name, value in changes.items():
        monkeypatch.setenv(name, value.format(port=free_port()))
    with pytest.raises(TaggantError, match=cause):
        taggant(*arguments.split())
