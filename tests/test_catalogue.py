"""A product's life: versions, reissues, retiring, renaming, deleting and a new signing key."""

import json
import zipfile

import pytest
import safetensors.torch
import torch

from taggant.demo.buyer import forge
from taggant.demo.digits import NAMES
from taggant.errors import Conflict, InvalidInput, TaggantError
from taggant.inputs.own_networks import described_weights, description_in
from taggant.record.rescoring import rescore
from taggant.record.signing import public_pem, sha256
from taggant.record.verification import verify_bundle
from taggant.service.core.site import Site
from taggant.service.running.tidying import tidy
from taggant.tracing import torchscript

from .stories import bearing, register, sell_and_attack, unique


@pytest.fixture(scope="module", params=[pytest.param("embedded", marks=pytest.mark.slow), "scaled"])
def seller(request):
    return request.getfixturevalue(request.param).seller


@pytest.fixture(scope="module")
def sold(seller, digits):
    return sell_and_attack(seller, digits)


def differences(seller, case, copy, tmp_path, key=None, manifest=None):
    (tmp_path / "bundle").write_bytes(seller.call("POST", f"/v1/traces/{case['id']}/arbiter-bundle"))
    manifest = manifest or seller.http.get(f"/v1/copies/{copy['id']}/manifest").content
    return verify_bundle(tmp_path / "bundle", key or seller.call("GET", "/v1/public-key"), manifest).differences


def with_classes_reversed(file):
    weights, description = safetensors.torch.load(file), description_in(file)
    weights |= {name: weights[name].flip(0) for name in ("17.weight", "17.bias")}
    return described_weights(weights, description | {"class_names": description["class_names"][::-1]})


def test_an_attack_on_version_1_is_traced_from_version_2(seller, digits, tmp_path):
    sale = sell_and_attack(seller, digits)
    culprit, victim, gone = sale.copies
    seller.call("PATCH", f"/v1/buyers/{gone['buyer_id']}", json={"retired": True})
    files = {"weights": with_classes_reversed(digits.model.read_bytes()), "samples": digits.samples.read_bytes()}
    second = seller.call("POST", "/v1/models", data={"name": unique("v2"), "replaces": sale.model["name"]}, files=files)
    assert seller.finished(f"/v1/models/{second['id']}")["version"] == 2
    with pytest.raises(TaggantError, match="has a later version already"):
        register(seller, digits, replaces=sale.model["id"])
    with pytest.raises(TaggantError, match="keeps the level"):
        register(seller, digits, replaces=second["id"], level="0.01")

    ordered = seller.call("POST", f"/v1/models/{second['name']}/issue-to-holders")
    assert {each["buyer_id"] for each in ordered} == {culprit["buyer_id"], victim["buyer_id"]}
    assert seller.call("POST", f"/v1/models/{second['id']}/issue-to-holders") == []
    for each in ordered:
        seller.finished(f"/v1/copies/{each['id']}")
    newcomer = seller.sell(second["id"], unique("new"))
    seller.call("PATCH", f"/v1/models/{sale.model['id']}", json={"retired": True})

    images, labels = [each.png for each in sale.forgeries], [9 - each.true_label for each in sale.forgeries]
    case = seller.trace(second["id"], images, labels, found_at=newcomer["buyer_id"])
    best = case["ranking"][0]
    assert (case["named"], best["copy_id"], case["candidates"]) == ([culprit["buyer_id"]], culprit["id"], 6)
    assert "version 1" in case["notices"][0]
    assert differences(seller, case, culprit, tmp_path) == []
    bundle = zipfile.ZipFile(tmp_path / "bundle")
    files = {name: bundle.read(name) for name in bundle.namelist()}
    # An arbiter pays for all six copies, and so must the case.
    described = json.loads(files["case.json"])
    assert rescore(described, files)[1]["p_case"] / best["p_case"] == pytest.approx(1, abs=0.2)
    assert described["classifier"]["class_names"][described["exhibits"][0]["true_label"]] == NAMES[9 - labels[0]]

    # Version 1 remembers what was scored in a case on version 2.
    again = sale.trace(seller, sale.forgeries[:1])
    report = seller.call("GET", f"/v1/traces/{again['id']}/report").decode()
    assert f"{len(images)} images had been scored" in report


def test_a_stolen_copy_is_replaced_and_both_are_traced(seller, digits, tmp_path):
    sale = sell_and_attack(seller, digits, buyers=2)
    old = sale.copies[0]
    new, again = (seller.call("POST", f"/v1/copies/{old['id']}/reissue") for _ in range(2))
    assert (new["id"], new["issue"]) == (again["id"], 2) and "colluding" in new["notices"][0]
    order = {"model_id": sale.model["id"], "buyer_id": old["buyer_id"]}
    assert seller.call("POST", "/v1/copies", json=order)["id"] == new["id"]
    new = seller.finished(f"/v1/copies/{new['id']}") | {"token": old["token"]}
    with pytest.raises(TaggantError, match="has been replaced"):
        seller.download(old)

    assert sale.trace(seller, found_at=old["buyer_id"])["named"] == []
    case = sale.trace(seller)
    assert (case["named"], case["ranking"][0]["copy_id"]) == ([old["buyer_id"]], old["id"])
    assert "stolen" in case["notices"][0] and differences(seller, case, old, tmp_path) == []
    later = forge(seller.download(new), "pgd", digits.images[40:], digits.labels[40:], 4)
    assert [row["copy_id"] for row in sale.trace(seller, later)["ranking"] if row["named"]] == [new["id"]]


def test_retiring_hides_and_stops_sales_and_never_stops_a_trace(seller, sold):
    culprit, other = sold.copies[0], seller.call("POST", "/v1/buyers", json={"name": unique("other")})
    spare = seller.call("POST", "/v1/buyers", json={"name": unique("spare")})
    records = {"models": sold.model, "buyers": {"id": culprit["buyer_id"], "name": culprit["buyer_name"]}}
    seller.call("PATCH", f"/v1/buyers/{spare['id']}", json={"retired": True})
    with pytest.raises(TaggantError, match=r"the buyer .* is retired"):
        seller.call("POST", "/v1/copies", json={"model_id": sold.model["id"], "buyer_id": spare["id"]})
    for kind, record in records.items():
        seller.call("PATCH", f"/v1/{kind}/{record['id']}", json={"retired": True})
        totals = [
            seller.call("GET", f"/v1/{kind}", params={"search": record["name"]} | state)["total"]
            for state in ({}, {"state": "retired"}, {"state": "all"})
        ]
        assert totals == [0, 1, 1]
        with pytest.raises(TaggantError, match=r"has (a copy|cases).*retire it instead"):
            seller.call("DELETE", f"/v1/{kind}/{record['id']}")
    with pytest.raises(TaggantError, match=r"the model .* is retired"):
        seller.call("POST", "/v1/copies", json={"model_id": sold.model["id"], "buyer_id": other["id"]})
    assert sold.trace(seller)["named"] == [culprit["buyer_id"]] and seller.download(culprit) == sold.file
    for kind, record in records.items():
        assert not seller.call("PATCH", f"/v1/{kind}/{record['id']}", json={"retired": False})["retired"]


def test_old_documents_verify_after_renaming_and_a_new_signing_key(seller, sold, tmp_path):
    culprit, case = sold.copies[0], sold.trace(seller)
    first_key, manifest = seller.call("GET", "/v1/public-key"), seller.http.get(f"/v1/copies/{culprit['id']}/manifest")
    (tmp_path / "old").write_bytes(seller.call("POST", f"/v1/traces/{case['id']}/bundle"))
    model, buyer = unique("acme/signs"), unique("A/S Nord")
    seller.call("PATCH", f"/v1/models/{sold.model['id']}", json={"name": model})
    seller.call("PATCH", f"/v1/buyers/{culprit['buyer_id']}", json={"name": buyer})
    for _ in range(2):
        keys = seller.call("POST", "/v1/signing-key/replace")
    assert keys.endswith(first_key) and keys.count(b"BEGIN") == first_key.count(b"BEGIN") + 2

    assert verify_bundle(tmp_path / "old", keys, manifest.content).differences == []
    for key in (first_key, keys):
        assert differences(seller, case, culprit, tmp_path, key, manifest.content) == []
    stranger = public_pem(bytes(32)).encode()
    assert differences(seller, case, culprit, tmp_path, stranger) == ["contents.json is not signed by this key"]

    assert (
        buyer in seller.trace(model, [f.png for f in sold.forgeries], [f.true_label for f in sold.forgeries])["summary"]
    )
    for spelling in (buyer, buyer.replace("/", "%2F")):
        assert seller.call("POST", f"/v1/buyers/{spelling}/reinstate")["id"] == culprit["buyer_id"]


@pytest.mark.parametrize("twin", ["Ac\u200bme", "\ufeffACME\u2060", "Acm\u00ade\ufe0f", "Acme\u3164"])
def test_nothing_invisible_makes_a_twin(twin, taggant):
    (acme, _) = taggant("buyers", "add", "Acme", "other", "--json")
    for command in (["add", twin], ["rename", "other", twin]):
        with pytest.raises(Conflict, match="called 'Acme' already"):
            taggant("buyers", *command)
    with pytest.raises(InvalidInput, match="1 to 200"):
        taggant("buyers", "add", twin.lower().translate(dict.fromkeys(map(ord, "acme"))))
    assert taggant("buyers", "suspend", twin, "--json")["id"] == acme["id"]


def test_a_search_ignores_case_accents_and_stray_spaces(seller):
    mark = unique("x")
    seller.call("POST", "/v1/buyers", json={"name": f"Müller & Søn (Straße) Ltée {mark}"})
    for search, total in {
        "  MULLER   son ": 1,
        "ltee strasse": 1,
        "Mu\u0308ller (straße)": 1,
        "m.ller": 0,
        "[a\\": 0,
    }.items():
        assert seller.call("GET", "/v1/buyers", params={"search": f"{search} {mark}"})["total"] == total, search


def test_what_never_had_a_copy_is_deleted_with_its_files(taggant, digits, home, monkeypatch):
    taggant("models", "add", "typo", "--file", digits.model, "--samples", digits.samples, "--recipe", "paper")
    taggant("buyers", "add", "typo")
    assert taggant("models", "rename", "typo", "Typo", "--json")["name"] == "Typo"
    for group in ("models", "buyers"):
        taggant(group, "retire", "typo")
        assert taggant(group, "list", "--state", "retired", "--json")["total"] == 1
        taggant(group, "delete", "typo")
        assert taggant(group, "list", "--state", "all", "--json")["total"] == 0
    monkeypatch.setattr("taggant.service.running.tidying.GRACE_SECONDS", -1)
    assert tidy(Site()).unused_files == 3
    assert "unbroken" in taggant("journal", "check")


def test_the_commands_ship_a_version_and_reissue(taggant, digits):
    options = ["--file", digits.model, "--samples", digits.samples]
    taggant("models", "add", "one", *options, "--level", 0.01, "--format", "safetensors")
    taggant("buyers", "add", "holder", "other", "--external-id", "7", "--external-id", "8")
    taggant("issue", "one", "holder")
    second = taggant("models", "add", "two", *options, "--replaces", "one", "--json")
    assert (second["level"], second["formats"]) == (0.01, ["safetensors"])
    assert [each["buyer_name"] for each in taggant("issue", "two", "--to-holders", "--json")] == ["holder"]
    taggant("replace-signing-key")
    assert [(each["issue"], each["status"]) for each in taggant("copies", "reissue", "two", "holder", "--json")] == [
        (2, "ready")
    ]
    assert "unbroken" in taggant("journal", "check")


def test_a_shop_retries_safely_and_waits_for_its_order(seller, digits):
    model = register(seller, digits, format="safetensors")
    shop, other = (
        {"headers": bearing(seller.call("POST", "/v1/tokens", json={"name": unique("shop"), "role": "shop"})["token"])}
        for _ in range(2)
    )
    wanted = {"name": unique("crm"), "external_id": unique("id")}
    first, retried = (seller.call("POST", "/v1/buyers", json=wanted, **shop) for _ in range(2))
    assert first["id"] == retried["id"] and seller.call("POST", "/v1/buyers", json=wanted, **other)["token"] is None
    with pytest.raises(TaggantError, match="belongs to"):
        seller.call("POST", "/v1/buyers", json=wanted | {"name": unique("else")}, **shop)

    order = seller.call("POST", "/v1/copies", json={"model_id": model["name"], "buyer_id": first["id"]}, **shop)
    copy = seller.call("GET", f"/v1/copies/{order['id']}?wait=60", **shop)
    assert (order["status"], copy["status"]) == ("queued", "ready")
    weights = seller.call(
        "GET", f"/v1/copies/{copy['id']}/download?format=safetensors", headers=bearing(retried["token"])
    )
    assert sha256(weights) == copy["files"]["safetensors"]["sha256"]
    assert seller.call("GET", f"/v1/copies/{copy['id']}")["first_downloaded_at"]
    sold = torchscript.load(seller.download(copy | {"token": first["token"]})).classifier.network.state_dict()
    assert all(torch.equal(value, sold[name]) for name, value in safetensors.torch.load(weights).items())

    # The buyer is in, so a leaked shop token must not open its copies.
    assert seller.call("POST", "/v1/buyers", json=wanted, **shop)["token"] is None
    assert seller.call("GET", "/v1/buyers", params={"external_id": wanted["external_id"]})["total"] == 1
