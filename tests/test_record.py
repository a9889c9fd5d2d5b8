"""Bundles, manifests and the journal, as an accused buyer or an arbiter would check them."""

import io
import json
import os
import sqlite3
import zipfile
from contextlib import closing

import pytest
from sqlalchemy import select

from taggant.errors import InvalidInput, TaggantError
from taggant.record.bundle import ARBITER_FILES, CONTENTS, write_bundle
from taggant.record.verification import verify_bundle
from taggant.service.core import jobs, journal
from taggant.service.core.access import CONFIGURED_ADMIN
from taggant.service.core.site import Site
from taggant.service.investigating import cases, evidence
from taggant.service.investigating.uploads import Statement, Upload
from taggant.service.running import work
from taggant.store.tables import Buyer, Copy

from .pictures import zipped


def members(bundle):
    archive = zipfile.ZipFile(io.BytesIO(bundle))
    return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def bundle(seller, case):
    return seller.call("POST", f"/v1/traces/{case['id']}/bundle")


@pytest.fixture(scope="module")
def arbiters(seller, case):
    return seller.call("POST", f"/v1/traces/{case['id']}/arbiter-bundle")


@pytest.fixture(scope="module")
def manifests(seller, sale):
    return [seller.http.get(f"/v1/copies/{copy['id']}/manifest").content for copy in sale.copies]


@pytest.fixture
def differences(seller, manifests, tmp_path):
    def check(bundle, manifest=manifests[0]):
        (tmp_path / "bundle.zip").write_bytes(bundle)
        return verify_bundle(tmp_path / "bundle.zip", seller.call("GET", "/v1/public-key"), manifest).differences

    return check


@pytest.fixture
def resigned(embedded):
    """What a dishonest seller, who has the key, could make."""
    key = journal.signing_key(embedded.site()).private_bytes
    return lambda files: write_bundle({name: data for name, data in files.items() if name != CONTENTS}, key)


def test_verify_accepts_a_true_bundle_and_scores_it_again(taggant, seller, arbiters, manifests, tmp_path):
    for name, data in {"zip": arbiters, "pem": seller.call("GET", "/v1/public-key"), "json": manifests[0]}.items():
        (tmp_path / name).write_bytes(data)
    command = ["verify", tmp_path / "zip", "--public-key", tmp_path / "pem"]
    assert "computed again" in taggant(*command, "--manifest", tmp_path / "json")
    assert "manifest was not given" in taggant(*command, status=1)
    assert "arbiter's bundle exported" in seller.http.get("/v1/journal").text


def test_the_default_bundle_is_safe_to_hand_over(bundle, arbiters, sale, differences):
    assert differences(bundle) == []
    files = members(bundle)
    assert set(members(arbiters)) - set(files) == set(ARBITER_FILES.values())
    assert files["evidence/1"] == sale.forgeries[0].png
    assert json.loads(files["case.json"])["accused"]["first_downloaded_at"]
    everything = b"".join(files.values())
    assert sale.copies[0]["buyer_name"].encode() in everything
    for other in sale.copies[1:]:
        assert not any(other[field].encode() in everything for field in ("buyer_name", "buyer_id", "id"))


def test_changing_any_part_is_detected(arbiters, differences):
    files = members(arbiters)
    for name in set(files) - {CONTENTS}:
        assert differences(zipped(files | {name: files[name] + b" "})) == [f"{name} was changed"]
        assert differences(zipped({n: data for n, data in files.items() if n != name})) == [f"{name} is missing"]
    assert differences(zipped(files | {"extra": b""})) == ["extra was added"]
    renamed = files[CONTENTS].replace(b"evidence/1", b"evidence/0")
    assert differences(zipped(files | {CONTENTS: renamed})) == [f"{CONTENTS} is not signed by this key"]
    with pytest.raises(InvalidInput, match="not a readable zip"):
        differences(arbiters[:-100])


def test_another_key_is_detected(bundle, differences):
    files = {name: data for name, data in members(bundle).items() if name != CONTENTS}
    assert differences(write_bundle(files, os.urandom(32))) == [f"{CONTENTS} is not signed by this key"]


def test_another_buyers_or_an_edited_manifest_is_detected(bundle, manifests, differences):
    assert any(line.startswith("secret:") for line in differences(bundle, manifests[1]))
    assert differences(bundle, manifests[0].replace(b"zero", b"nil")) == ["the manifest is not signed by this key"]


def test_the_seller_cannot_swap_a_secret_a_score_or_history(arbiters, differences, resigned):
    files = members(arbiters)
    assert differences(resigned(files | {ARBITER_FILES["secret"]: b"another"}))[0].startswith("secret:")
    case = json.loads(files["case.json"])
    case["accused"]["scores"]["p_case"] *= 1e-9
    assert differences(resigned(files | {"case.json": json.dumps(case).encode()}))[0].startswith("p_case:")
    rewritten = files["journal.json"].replace(b"copy downloaded", b"copy mislaid")
    assert "does not match its hash" in differences(resigned(files | {"journal.json": rewritten}))[0]


@pytest.mark.parametrize(
    ("level", "p_case", "difference"),
    [(0.001, 0.002, "does not name a buyer"), (0.001, None, "does not name"), (0.01, 0.002, "the manifest 0.001")],
)
def test_the_seller_cannot_name_above_the_level_or_raise_it(level, p_case, difference, bundle, differences, resigned):
    files = members(bundle)
    case = json.loads(files["case.json"])
    case["level"], case["accused"]["scores"]["p_case"] = level, p_case
    (found,) = differences(resigned(files | {"case.json": json.dumps(case).encode()}))
    assert difference in found


@pytest.fixture
def edit_a_restored_copy(embedded, case, taggant, home, tmp_path):
    embedded.run("backup", tmp_path / "backup")
    taggant("restore", tmp_path / "backup")

    def edit(*statements):
        with closing(sqlite3.connect(home / "taggant.db")) as database, database:
            for statement in statements:
                database.execute(statement)

    return edit


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("UPDATE journal SET content = content || ' ' WHERE number = 2", "entry 2 does not match its hash"),
        ("DELETE FROM journal WHERE number = 2", "entry 3 follows entry 1"),
        ("DELETE FROM journal WHERE number > 2", "ends at entry 2, short of"),
    ],
)
def test_a_changed_journal_is_detected(statement, fault, edit_a_restored_copy, taggant, manifests, tmp_path):
    assert taggant("journal", "check", "--json")["valid"]
    # The seller can drop its own manifests, but not the buyer's.
    edit_a_restored_copy(statement, "UPDATE copies SET manifest = NULL")
    (tmp_path / "manifest").write_bytes(manifests[0])
    assert fault in taggant("journal", "check", "--manifest", tmp_path / "manifest", status=1)


@pytest.fixture
def trace_again(taggant, sale, tmp_path):
    arguments = []
    for number, forgery in enumerate(sale.forgeries):
        (tmp_path / f"{number}.png").write_bytes(forgery.png)
        arguments += [tmp_path / f"{number}.png", "--true-label", forgery.true_label]
    return lambda: taggant("trace", sale.model["name"], *arguments, "--json")


def test_a_copy_that_was_never_downloaded_is_not_accused(edit_a_restored_copy, trace_again):
    edit_a_restored_copy("UPDATE copies SET first_downloaded_at = NULL")
    case = trace_again()
    assert (case["verdict"], case["named"]) == ("inconclusive", [])
    assert "never downloaded" in case["notices"][0]


def test_a_trace_too_long_for_a_request_is_left_to_a_worker(edit_a_restored_copy, sale):
    edit_a_restored_copy("UPDATE models SET seconds_an_image = 10")
    site, forgery = Site(), sale.forgeries[0]
    submitted = [Statement(Upload("suspect", io.BytesIO(forgery.png)), str(forgery.true_label))]
    case_id, _ = evidence.submit(site, CONFIGURED_ADMIN, submitted, model_reference=sale.model["id"])
    assert cases.get_case(site, CONFIGURED_ADMIN, case_id).status == "queued"
    while job_id := jobs.next_queued(site):
        work.run(site, job_id)
    assert cases.get_case(site, CONFIGURED_ADMIN, case_id).verdict in ("identified", "inconclusive")


def test_a_copy_that_was_ordered_again_pays_for_its_keys(edit_a_restored_copy, trace_again, sale, taggant, monkeypatch):
    before = trace_again()["ranking"][0]["p_case"]
    edit_a_restored_copy("UPDATE copies SET rejected_keys = 3")
    assert trace_again()["ranking"][0]["p_case"] / before == pytest.approx(4, rel=0.01)

    taggant("buyers", "add", "unlucky")
    monkeypatch.setattr("taggant.tracing.release.LEAST_RESPONSE", 10)
    for _ in range(2):
        with pytest.raises(TaggantError, match="in a row failed"):
            taggant("issue", sale.model["id"], "unlucky")
    with Site().reading() as session:
        assert session.scalar(select(Copy.rejected_keys).join(Buyer).where(Buyer.name == "unlucky")) == 6
