"""Whatever a released format stored still opens, sells, traces and verifies. Each has its fixture in formats/."""

import dataclasses
import hashlib
import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from sqlalchemy import select

from taggant.demo.buyer import forge
from taggant.errors import Drifted, TaggantError
from taggant.inputs.wrapping import restore_recipe
from taggant.options import Marking, Resizing
from taggant.service.core import access
from taggant.service.core.site import Site
from taggant.service.selling.loaded import recipe_of, samples_of
from taggant.store.tables import Copy, Model, StoredSecret
from taggant.tracing import Exhibit, dump_recipe, fit_recipe, load_recipe, torchscript
from taggant.tracing.copies import predict
from taggant.tracing.keyed import KeyedRecipe, layout

from .deployments import running
from .stories import bearing

FIXTURES = sorted(Path(__file__).with_name("formats").glob("format-*.zip"))
MODELS = ("keyed", "paper", "grey-timm")


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def expected(request, tmp_path, monkeypatch):
    """The fixture is unpacked into the current folder, where its home is this test's home."""
    zipfile.ZipFile(request.param).extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture(params=["in place on SQLite", "restored on PostgreSQL"])
def opened(request, expected, taggant, monkeypatch):
    if "PostgreSQL" in request.param:
        monkeypatch.setenv("TAGGANT_DATABASE_URL", request.getfixturevalue("postgres").new_database())
        taggant("restore", Path("home").rename("backup"))
    return expected


def holds_all_of(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(name in now and holds_all_of(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds_all_of, now, then))
    return now == then


def test_records_and_cases_read_as_they_did(opened, taggant):
    for kind in ("models", "buyers", "copies"):
        assert holds_all_of(taggant(kind, "list", "--json"), opened["lists"][kind]), kind
    entries = opened["lists"]["journal"]["items"]
    assert holds_all_of(taggant("journal", "list", "--json")["items"][-len(entries) :], entries)
    for case in opened["cases"]:
        now = taggant("cases", "show", case["id"], "--attempt", case["attempt"], "--json")
        # Advice is for today's reader.
        assert holds_all_of(now, case | {"advice": now["advice"]}), case["title"]
        assert now["scoring"] == case.get("scoring", 1)
    assert taggant("journal", "check", "--manifest", "keyed-acme.manifest.json", "--json")["valid"]
    assert taggant("public-key") == Path("seller.pem").read_text()
    assert access.authenticate(Site(), opened["tokens"]["acme"]).role == "buyer"


def test_the_same_bytes_download_and_old_evidence_names_its_buyer(opened, taggant):
    for model in MODELS:
        taggant("copies", "export", model, "acme", "--output", f"{model}.pt")
        assert hashlib.sha256(Path(f"{model}.pt").read_bytes()).hexdigest() == opened["files"][model]
        assert Path(f"{model}.manifest.json").read_bytes() == Path(f"{model}-acme.manifest.json").read_bytes()
        case = taggant("trace", model, *opened["evidence"][model], "--json")
        leader = case["ranking"][0]
        assert leader["buyer_name"] == "acme" and case["named"] == [leader["buyer_id"]] * (model != "paper")


def test_a_file_that_was_sold_long_ago_names_its_buyer(expected, taggant):
    for model in ("keyed", "grey-timm"):
        taggant("copies", "export", model, "acme", "--output", f"{model}.pt")
        case = taggant("leaks", "file", model, f"{model}.pt", "--json")
        assert [row["buyer_name"] for row in case["ranking"] if row["named"]] == ["acme"]


def test_an_old_token_downloads_the_same_bytes_over_http(expected, tmp_path):
    with running(tmp_path) as deployment:
        as_buyer = {"headers": bearing(expected["tokens"]["acme"])}
        files = {
            copy["model_name"]: deployment.seller.call("GET", f"/v1/copies/{copy['id']}/download", **as_buyer)
            for copy in deployment.seller.call("GET", "/v1/copies", **as_buyer)["items"]
        }
    assert {model: hashlib.sha256(file).hexdigest() for model, file in files.items()} == expected["files"]


def test_an_old_model_is_sold_and_traced_again(opened, taggant):
    taggant("buyers", "add", "late")
    assert [taggant("issue", model, "late", "--json")[0]["status"] for model in MODELS] == ["ready"] * 3
    taggant("copies", "export", "keyed", "late", "--output", "late.pt")
    with (site := Site()).reading() as session:
        images, labels = samples_of(site, session.scalar(select(Model).filter_by(name="keyed")))
    arguments = []
    for number, forgery in enumerate(forge(Path("late.pt").read_bytes(), "pgd", images / 255, labels, 40)[:10]):
        Path(f"{number}.png").write_bytes(forgery.png)
        arguments += [f"{number}.png", "--true-label", f"#{forgery.true_label}"]
    case = taggant("trace", "keyed", *arguments, "--json")
    assert [row["buyer_name"] for row in case["ranking"] if row["named"]] == ["late"]


def verify(taggant, bundle, model, status=0):
    manifest = ["--manifest", f"{model}-acme.manifest.json"] * (model != "paper")
    return taggant("verify", bundle, "--public-key", "seller.pem", *manifest, "--json", status=status)


def test_old_bundles_verify_and_so_do_new_ones_of_old_cases(opened, taggant):
    for case in opened["cases"]:
        if case["named"]:
            name = f"{case['id']}-{case['attempt']}.zip"
            taggant("cases", "bundle", case["id"], "--attempt", case["attempt"], "--arbiter", "--output", name)
            assert "still named" in verify(taggant, name, case["model_name"])["checked"][-1]
    for model in MODELS:
        assert verify(taggant, f"{model}-bundle.zip", model)["valid"]
        assert model == "paper" or "still named" in verify(taggant, f"{model}-arbiter.zip", model)["checked"][-1]


@pytest.mark.parametrize("is_still_named", [True, False])
def test_a_bundle_of_an_older_scoring_is_shown_beside_todays(is_still_named, expected, taggant, monkeypatch):
    monkeypatch.setattr(KeyedRecipe, "scoring", later := KeyedRecipe.scoring + 1)
    p_value = 1e-12 if is_still_named else 0.01
    monkeypatch.setattr("taggant.tracing.keyed.weighing.p_values_of", lambda values: torch.full_like(values, p_value))
    result = verify(taggant, "keyed-arbiter.zip", "keyed", status=int(not is_still_named))
    (both,) = (note for note in result["notes"] if note.startswith("p_value"))
    assert f"{p_value:.4g} by today's scoring {later}" in both and "by the case's scoring" in both
    assert result["differences"] == ["the buyer is not named by today's scoring"] * (not is_still_named)


@pytest.fixture
def later_constants(monkeypatch):
    other = layout.Layout(lambda key, count: key.flip(0).repeat(count)[:count], lambda values, n: values[..., :n])
    monkeypatch.setitem(layout.LAYOUTS, "other", other)
    changes = {
        "tracing.keyed.recipe": {"LEAST_CONTRAST": 0.5, "KEY_LAYOUT": "other", "KEY_LENGTH": 64, "MOST_DRAWS": 50}
        | {"LEAST_REACH": 9},
        "tracing.keyed.features": {"CLIP": 3, "COLOURS": torch.eye(3), "SMOOTH_SHARES": (0.1, 0.2)},
        "tracing.keyed.shaping": {"QUIET_LAYERS": (1,), "QUIET_FLOOR": 1, "DEEP_FILTERS": 2, "MOST_INPUTS": 9},
        "tracing.paper": {"LAST_SIDE": 2, "WIDTH": 4, "MOST_DRAWS": 50},
        "inputs.classifiers": {"LUMA": (1, 0, 0), "RESIZING": Resizing(mode="bicubic", antialias=False)},
    }
    for module, constants in changes.items():
        for name, value in constants.items():
            monkeypatch.setattr(f"taggant.{module}.{name}", value)


def test_each_secret_makes_its_sold_file_again_whatever_the_constants(expected, later_constants):
    with (site := Site()).reading() as session:
        for copy, secret in session.execute(select(Copy, StoredSecret.safetensors).join(StoredSecret)):
            recipe, images = recipe_of(site, copy.model), samples_of(site, copy.model)[0]
            sold, rebuilt = torchscript.load(site.files.get(copy.sha256)), recipe.build(safetensors.torch.load(secret))
            assert torch.allclose(predict(rebuilt, images), predict(sold, images), atol=1e-4)
            assert recipe.settings["most_draws"] == 3


def test_resized_evidence_is_read_as_it_was(expected, later_constants, taggant):
    (case,) = (case for case in expected["cases"] if case["attempt"] == 2)
    images = ["keyed-0.png", "keyed-enlarged.png"]
    labels = [part for exhibit in case["exhibits"] for part in ("--true-label", f"#{exhibit['true_label']}")]
    now = taggant("trace", "keyed", *images, *labels, "--json")
    assert now["ranking"][0]["dol"] == pytest.approx(case["ranking"][0]["dol"], abs=1e-4)


def timm_builds_otherwise(monkeypatch, **options):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *arguments, **given: create(*arguments, **given | options))


@pytest.mark.parametrize("change", [{"act_layer": "silu"}, {"stem_type": ""}], ids=["activation", "layers"])
def test_drift_under_an_old_model_is_named(change, expected, taggant, monkeypatch):
    timm_builds_otherwise(monkeypatch, **change)
    with pytest.raises(TaggantError, match=r"does not behave as it did.*timm is"):
        taggant("trace", "grey-timm", *expected["evidence"]["grey-timm"])
    with pytest.raises(TaggantError, match="does not behave as it did"):
        taggant("issue", "grey-timm", "idle")


def test_drift_is_named_when_no_sold_copy_can_show_it(expected, taggant, monkeypatch):
    with closing(sqlite3.connect("home/taggant.db")) as database, database:
        database.execute("UPDATE copies SET sha256 = ?", ["0" * 64])
    assert taggant("trace", "grey-timm", *expected["evidence"]["grey-timm"], "--json")["named"]
    timm_builds_otherwise(monkeypatch, act_layer="sigmoid")
    with pytest.raises(TaggantError, match="does not behave as it did"):
        taggant("trace", "grey-timm", *expected["evidence"]["grey-timm"])


def test_a_new_recipe_names_the_library_that_drifted(expected, monkeypatch):
    with (site := Site()).reading() as session:
        model = session.scalar(select(Model).filter_by(name="grey-timm"))
    files = site.files.get(model.network_file), dump_recipe(recipe_of(site, model))
    restore_recipe(model.classifier_spec, *files)
    timm_builds_otherwise(monkeypatch, act_layer="silu")
    monkeypatch.setattr("taggant.tracing.catalog._versions", lambda: {"timm": "99", "torch": "x", "torchvision": "y"})
    with pytest.raises(Drifted, match=f"classifier gives other outputs.*timm is 99 and was {timm.__version__}"):
        restore_recipe(model.classifier_spec, *files)


@pytest.mark.parametrize(("name", "operation"), [("keyed", "tanh"), ("paper", "relu")])
def test_a_new_recipe_notices_that_a_secret_would_give_another_copy(name, operation, inspected, monkeypatch):
    stored = dump_recipe(fit_recipe(inspected.classifier, inspected.images, inspected.labels, Marking(recipe=name)))
    traced = torchscript.load(torchscript.package(inspected.classifier, torch.rand(2, 3, 32, 32)))
    load_recipe(stored, traced)
    monkeypatch.setattr(f"torch.{operation}", torch.abs)
    with pytest.raises(Drifted, match="a secret gives another copy"):
        load_recipe(stored, traced)


def test_p_values_pay_for_the_draws_that_the_recipe_stored(keyed, keyring, digits):
    generous = dataclasses.replace(keyed, settings=keyed.settings | {"most_draws": 30})
    least = [each.score([Exhibit(digits.images[0], 3)], keyring).p_value.min() for each in (keyed, generous)]
    assert least[1] / least[0] == pytest.approx(10)


def test_the_first_migration_is_frozen():
    migration = Path(__file__).parents[1] / "migrations/versions/0001_tables.py"
    assert hashlib.sha256(migration.read_bytes()).hexdigest().startswith("a28fbd3e2110ecfa")


def test_an_old_model_remembers_its_old_cases_and_they_can_be_corrected(opened, taggant):
    (old,) = (case for case in opened["cases"] if case["attempt"] == 2)
    image, label = "keyed-0.png", f"#{old['exhibits'][0]['true_label']}"
    again = taggant("trace", "keyed", image, "--true-label", label, "--victim", "idle", "--json")
    taggant("cases", "bundle", again["id"], "--arbiter", "--output", "again.zip")
    assert json.loads(zipfile.ZipFile("again.zip").read("case.json"))["terms"]["history"]["seen"] == [0]
    assert verify(taggant, "again.zip", "keyed")["valid"]

    corrected = taggant("cases", "correct", old["id"], "--exhibit", 2, "--withdraw", "--json")
    assert (corrected["attempt"], corrected["changes"]) == (3, ["Image 2: withdrawn."])
    assert taggant("cases", "exhibits", old["id"], "--attempt", 2, "--json")["total"] == 2


def test_old_names_with_invisible_letters_are_each_still_found(expected, taggant):
    names = {"twin": "acme\u200b", "alone": "so\u00adlo"}
    with closing(sqlite3.connect("home/taggant.db")) as database, database:
        rows = [(key, name, name) for key, name in names.items()]
        columns = "id, name, name_key, suspended, created_at"
        database.executemany(f"INSERT INTO buyers ({columns}) VALUES (?, ?, ?, 0, '2027-01-01 00:00:00')", rows)
    found = [taggant("buyers", "suspend", name, "--json") for name in (*names.values(), "solo", "acme")]
    assert [each["id"] for each in found[:3]] == ["twin", "alone", "alone"] and found[3]["name"] == "acme"
