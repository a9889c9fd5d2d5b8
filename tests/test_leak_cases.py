"""A leaked model as a case: through the API, the command and the record."""

import io
import json
import math
import zipfile

import pytest
import safetensors.torch
import torch

from taggant.errors import TaggantError
from taggant.inputs.images import decode_image
from taggant.record.verification import verify_bundle
from taggant.service.core import jobs
from taggant.service.core.site import Site
from taggant.service.core.views import Actor
from taggant.service.investigating import cases, exports, leaks
from taggant.service.investigating.statements import Upload
from taggant.service.running import work
from taggant.tracing import torchscript
from taggant.tracing.copies import predict

from .stories import answers_of, register, unique, weights_of


def members(archive):
    return {name: opened.read(name) for opened in [zipfile.ZipFile(io.BytesIO(archive))] for name in opened.namelist()}


@pytest.fixture
def verified(seller, sale, tmp_path):
    def verify(bundle):
        (tmp_path / "bundle.zip").write_bytes(bundle)
        manifest = seller.http.get(f"/v1/copies/{sale.copies[0]['id']}/manifest").content
        result = verify_bundle(tmp_path / "bundle.zip", seller.call("GET", "/v1/public-key"), manifest)
        assert result.differences == []
        return result.checked

    return verify


def test_a_file_is_traced_reported_and_verified(seller, sale, verified):
    culprit, path, file = sale.copies[0], f"/v1/models/{sale.model['id']}/leaks", weights_of(sale.file)
    case = seller.call("POST", path, files={"file": ("forum.bin", file)})
    assert (case["kind"], case["verdict"], case["named"]) == ("file", "identified", [culprit["buyer_id"]])
    assert case["summary"].startswith(f"This file comes from the copy sold to {culprit['buyer_name']};")
    here = f"/v1/traces/{case['id']}"
    assert seller.call("GET", f"{here}?order=dol")["ranking"] == case["ranking"]
    assert case["id"] in [each["id"] for each in seller.call("GET", "/v1/traces?search=forum.bin")["items"]]

    report, bundle = seller.call("GET", f"{here}/report").decode(), seller.call("POST", f"{here}/bundle")
    assert "not who passed it on" in report and case["exhibits"][0]["sha256"] in report and "DOL" not in report
    assert file not in members(bundle).values() and verified(bundle)
    assert "comes out the same when computed again" in " ".join(verified(seller.call("POST", f"{here}/arbiter-bundle")))

    with pytest.raises(TaggantError, match="must be safetensors or ONNX"):
        seller.call("POST", path, files={"file": sale.file})
    with pytest.raises(TaggantError, match="about a leaked model"):
        seller.call("POST", f"{here}/evidence", files={"image": sale.forgeries[0].png})
    with pytest.raises(TaggantError, match="has no probes"):
        seller.call("POST", f"{here}/answers", files={"answers": b"file,label"})
    other = seller.call("POST", path, files={"file": safetensors.torch.save({"w": torch.ones(3, 3)})})
    assert other["verdict"] == "inconclusive" and "no layer of this file" in other["summary"]
    assert sale.trace(seller)["named"] == [culprit["buyer_id"]]


def test_answers_add_up_and_a_correction_is_paid_for(seller, sale, verified):
    case = seller.call("POST", f"/v1/models/{sale.model['id']}/probes", data={"count": 400})
    here = f"/v1/traces/{case['id']}"
    assert "no answer has been given" in seller.finished(here)["summary"]
    with pytest.raises(TaggantError, match="no answer to its probes"):
        seller.call("POST", f"{here}/bundle")
    probes = seller.call("GET", f"{here}/probes")
    header, *rows = answers_of(sale.file, probes).splitlines()

    def give(some):
        seller.call("POST", f"{here}/answers", files={"answers": "\n".join([header, *some]).encode()})
        return seller.finished(here)

    def terms():
        return json.loads(members(seller.call("POST", f"{here}/arbiter-bundle"))["case.json"])["terms"]

    few = give(rows[:3])
    assert few["named"] == [] and "3 of the 400 probes were answered." in few["notices"]
    whole = give(rows[3:])
    assert whole["named"] == [sale.copies[0]["buyer_id"]] and "400 of the 400 probes" in whole["notices"][0]
    assert give(rows[3:])["attempt"] == whole["attempt"] and terms() == {"attempt": 2, "price": 0, "rounds": 1}
    give([rows[0][:-1] + str((int(rows[0][-1]) + 1) % 10)])
    assert terms() == {"attempt": 3, "price": pytest.approx(2 * math.log(2)), "rounds": 1}

    assert probes not in members(seller.call("POST", f"{here}/bundle")).values()
    assert "comes out the same when computed again" in " ".join(verified(seller.call("POST", f"{here}/arbiter-bundle")))
    seller.call("PATCH", here, json={"closed": True})
    with pytest.raises(TaggantError, match="closed"):
        give(rows)


def test_the_command_works_through_a_server(seller, sale, taggant, tmp_path, monkeypatch):
    token = seller.call("POST", "/v1/tokens", json={"name": unique("leaks"), "role": "investigator"})["token"]
    monkeypatch.setenv("TAGGANT_SERVER", seller.url)
    monkeypatch.setenv("TAGGANT_TOKEN", token)
    (tmp_path / "found").write_bytes(weights_of(sale.file))
    assert sale.copies[0]["buyer_name"] in taggant("leaks", "file", sale.model["name"], tmp_path / "found")
    case = taggant("leaks", "probes", sale.model["name"], "--output", tmp_path / "a", "--count", 5, "--json")
    taggant("leaks", "probes", sale.model["name"], "--output", tmp_path / "b", "--case", case["id"])
    (name, *_), again = (sorted(each.name for each in (tmp_path / folder).iterdir()) for folder in "ab")
    assert len(again) == 5 and (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    (tmp_path / "said.csv").write_text(f"file,label\n{name},#1\n")
    assert taggant("leaks", "answers", case["id"], tmp_path / "said.csv", "--json")["attempt"] == 2
    for count in (0, 10_001):
        with pytest.raises(TaggantError, match="has 1 to 10,000 probes"):
            seller.call("POST", f"/v1/models/{sale.model['id']}/probes", data={"count": count})


@pytest.fixture
def restored(embedded, sale, taggant, tmp_path):
    embedded.run("backup", tmp_path / "backup")
    taggant("restore", tmp_path / "backup")


def test_the_command_takes_a_program_and_answers(restored, sale, taggant, tmp_path):
    (tmp_path / "found.pt").write_bytes(sale.file)
    named = [sale.copies[0]["buyer_id"]]
    assert taggant("leaks", "file", sale.model["name"], tmp_path / "found.pt", "--json")["named"] == named
    case = taggant("leaks", "probes", sale.model["name"], "--output", tmp_path / "probes", "--count", 400, "--json")
    paths = list((tmp_path / "probes").iterdir())
    labels = predict(torchscript.load(sale.file), torch.stack([decode_image(p.read_bytes(), "") for p in paths]))
    rows = [f"{path},#{label}" for path, label in zip(paths, labels.argmax(1).tolist(), strict=True)]
    (tmp_path / "said.csv").write_text("\n".join(["file,label", *rows]))
    assert taggant("leaks", "answers", case["id"], tmp_path / "said.csv", "--json")["named"] == named


def test_an_investigator_sees_no_lead_and_pays_for_fruitless_tries(restored, sale, monkeypatch):
    site, investigator, admin = Site(), Actor(name="i", role="investigator"), Actor(name="a", role="admin")

    def traced(actor, file):
        case_id, _ = leaks.trace_file(site, actor, sale.model["id"], Upload("found", io.BytesIO(file)))
        return [cases.get_case(site, each, case_id) for each in (investigator, admin)]

    # So strong a match is a mere lead only if nobody can be named.
    with monkeypatch.context() as patched:
        patched.setattr("taggant.tracing.leaks.case_p_values", lambda p_values, *_: p_values * 0 + 1)
        (guarded, whole), _ = (traced(investigator, weights_of(sale.file)) for _ in range(2))
    assert whole.ranking[0].lead and sale.copies[0]["buyer_name"] in whole.summary
    assert guarded.summary == "Nobody is named." and not any(row.lead or row.score for row in guarded.ranking)

    monkeypatch.setattr("taggant.tracing.memory.FREE_TRACES", 1)
    prices = []
    for actor in (investigator, admin):
        bundle = exports.case_bundle(site, admin, traced(actor, weights_of(sale.file))[0].id, for_arbiter=True)
        prices.append(json.loads(members(bundle)["case.json"])["terms"]["price"])
    assert prices[0] > 1.99 * math.log(2) and prices[1] == 0


def test_many_probes_are_left_to_a_worker(restored, sale, monkeypatch):
    monkeypatch.setattr(leaks, "REQUEST_SECONDS", 0)
    site, admin = Site(), Actor(name="a", role="admin")
    case_id, _ = leaks.order_probes(site, admin, sale.model["id"], 3)
    with pytest.raises(TaggantError, match="not ready: it is queued"):
        leaks.probes_of(site, admin, case_id)
    while job_id := jobs.next_queued(site):
        work.run(site, job_id)
    assert len(members(leaks.probes_of(site, admin, case_id).read_bytes())) == 3


def test_the_recipe_paper_says_why_it_cannot(seller, digits):
    with pytest.raises(TaggantError, match="cannot trace a leaked model"):
        seller.call("POST", f"/v1/models/{register(seller, digits, recipe='paper')['id']}/probes")
