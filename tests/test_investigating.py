"""An investigator's day over HTTP and on the command line: logs, slips, roles and paperwork."""

import io
import json
import zipfile

import pytest
from PIL import ExifTags, Image, ImageOps
from sqlalchemy import update

from taggant.demo.buyer import forge
from taggant.errors import TaggantError
from taggant.inputs.images import decode_image, png_of
from taggant.record.verification import verify_bundle
from taggant.store.tables import Model

from .pictures import saved, zipped
from .stories import bearing, log_of, sell_and_attack, stretched, unique


@pytest.fixture(scope="module")
def own(seller, digits):
    """A model that no other module's traces are remembered on."""
    return sell_and_attack(seller, digits)


@pytest.fixture(scope="module")
def attacks(own, digits):
    """Each test takes its own, since a model makes a case pay for images that it has seen."""
    return iter(forge(own.file, "pgd", digits.images[20:], digits.labels[20:], 45))


@pytest.fixture(scope="module")
def as_investigator(seller):
    token = seller.call("POST", "/v1/tokens", json={"name": unique("Inès"), "role": "investigator"})
    return {"headers": bearing(token["token"])}, token["name"]


def take(attacks, count):
    return [next(attacks) for _ in range(count)]


def opened(seller, own, files, request=(), **fields):
    case = seller.call("POST", f"/v1/models/{own.model['id']}/traces", files=files, data=fields, **dict(request))
    return case if case["status"] == "ready" else seller.finished(f"/v1/traces/{case['id']}")


def verified(seller, case, copy, tmp_path, kind="arbiter-bundle"):
    (path := tmp_path / f"{kind}.zip").write_bytes(
        seller.call("POST", f"/v1/traces/{case['id']}/{kind}?buyer_id={copy['buyer_id']}")
    )
    manifest = seller.http.get(f"/v1/copies/{copy['id']}/manifest").content
    assert verify_bundle(path, seller.call("GET", "/v1/public-key"), manifest).differences == []
    return zipfile.ZipFile(path)


def test_a_log_with_two_sources_attributes_to_each_only_its_own(seller, own, attacks, digits, tmp_path):
    first, second, victim = own.copies
    others = forge(seller.download(second), "pgd", digits.images[70:], digits.labels[70:], 8)
    files = log_of(digits, take(attacks, 6), "first", clean=120) | {
        f"second/{n}.png": stretched(each) for n, each in enumerate(others)
    }
    files |= {
        "broken.jpg": b"junk",
        "__MACOSX/._0.png": b"",
        "notes.txt": b"",
        "labels.csv": f"file,label\nclean/0.png,\nsecond/0.png,#{others[0].true_label}",
    }
    case = opened(seller, own, {"image": ("log.zip", zipped(files))}, found_at=victim["buyer_name"])
    assert set(case["named"]) == {first["buyer_id"], second["buyer_id"]} and len(case["exhibits"]) == 100
    assert case["summary"].startswith(f"Of the {case['exhibit_count']} images") and "broken.jpg" in case["notices"][0]

    for copy, folder in ((first, "first/"), (second, "second/")):
        page = seller.call("GET", f"/v1/traces/{case['id']}/exhibits", params={"buyer_id": copy["buyer_id"]})
        assert page["total"] >= 3 and all(each["file_name"].startswith(folder) for each in page["items"])
        bundle = verified(seller, case, copy, tmp_path, "bundle")
        assert {n for n in bundle.namelist() if "evidence" in n} == {f"evidence/{e['number']}" for e in page["items"]}
        assert bundle.read("report.html").count(b"<img") == page["total"]
        everything = b"".join(map(bundle.read, bundle.namelist()))
        assert not any(
            other[field].encode() in everything
            for other in own.copies
            if other is not copy
            for field in ("buyer_name", "buyer_id", "id")
        )
    assert (
        seller.call("GET", f"/v1/traces/{case['id']}/exhibits", params={"buyer_id": victim["buyer_id"]})["total"] == 0
    )
    verified(seller, case, first, tmp_path)


def test_a_log_is_kept_in_a_bucket_and_scanned_by_a_worker(scaled, digits):
    sale = sell_and_attack(scaled.seller, digits, buyers=2)
    # A quick machine would scan it within the request.
    with scaled.site().writing() as session:
        session.execute(update(Model).filter_by(id=sale.model["id"]).values(seconds_an_image=1))
    files = {
        "image": zipped(
            log_of(digits, sale.forgeries, "bad") | {f"again/{n}.png": png_of(digits.images[0]) for n in range(9000)}
        )
    }
    response = scaled.clients[1].http.post(f"/v1/models/{sale.model['id']}/traces", files=files)
    assert response.status_code == 202
    shares = []
    assert scaled.seller.finished(f"/v1/traces/{response.json()['id']}", shares.append)["named"] == [
        sale.copies[0]["buyer_id"]
    ]
    assert any(0 < share < 1 for share in shares)


def test_the_command_takes_a_folder(embedded, own, attacks, digits, taggant, tmp_path, monkeypatch):
    monkeypatch.setenv("TAGGANT_HOME", embedded.environment["TAGGANT_HOME"])
    for name, data in log_of(digits, take(attacks, 5), "bad", clean=10).items():
        (tmp_path / "log" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "log" / name).write_bytes(data)
    case = taggant("trace", own.model["id"], tmp_path / "log", "--found-at", own.copies[1]["buyer_name"], "--json")
    assert (case["title"], case["named"]) == ("log", [own.copies[0]["buyer_id"]])
    assert (
        "bad/" in (listed := taggant("cases", "exhibits", case["id"], "--buyer", case["named"][0]))
        and "clean/" not in listed
    )
    fixed = taggant("cases", "correct", case["id"], "--clear", "found-at", "--json")
    assert fixed["changes"] == ["Images 1, 2, 3, 4, 5, 6, 7 and 8 more: place of finding withdrawn."]
    taggant("cases", "update", case["id"], "--note", "Sent to counsel", "--close")
    assert [each["id"] for each in taggant("cases", "list", "--search", "COUNSEL", "--closed", "--json")["items"]] == [
        case["id"]
    ]


def with_tag(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(image, exif=exif), {}


def in_screenshot(image):
    screenshot = Image.effect_noise((200, 100), 50).convert("RGB")
    screenshot.paste(image, (40, 30))
    return saved(screenshot), {"box": "40, 30, 72, 62"}


@pytest.mark.parametrize(
    ("save", "reading"),
    [
        (with_tag, "as given, with its rotation tag ignored"),
        (lambda image: (saved(ImageOps.expand(image, (2, 5, 9, 2), "white")), {}), "with its flat border trimmed"),
        (in_screenshot, "within the box"),
    ],
)
def test_a_case_says_which_reading_held(save, reading, seller, own, attacks, tmp_path):
    forgeries = take(attacks, 3)
    files, fields = zip(*(save(Image.open(io.BytesIO(each.png))) for each in forgeries), strict=True)
    case = seller.trace(
        own.model["id"], files, [each.true_label for each in forgeries], found_at=own.copies[1]["buyer_id"], **fields[0]
    )
    assert case["named"] == [own.copies[0]["buyer_id"]]
    assert {each["reading"] for each in case["exhibits"] if each["carries_against"]} == {reading}
    assert f"Read {reading}." in verified(seller, case, own.copies[0], tmp_path).read("report.html").decode()


def test_every_slip_can_be_put_right_on_the_record(seller, own, attacks, keyed, tmp_path):
    (first, second, third, spare), culprit = take(attacks, 4), own.copies[0]
    slip = int(keyed.run(decode_image(first.png, "first")[None]).argmin())
    case = seller.trace(
        own.model["id"],
        [first.png, second.original, third.png],
        [slip, second.true_label, third.true_label],
        victim=culprit["buyer_name"],
    )
    path = f"/v1/traces/{case['id']}"
    assert case["named"] == [] and any("Image 1 may have a wrong true label" in each for each in case["notices"])

    def correct(files=None, **fields):
        return seller.call("POST", f"{path}/corrections", data=fields, files=files)["changes"]

    assert "true label corrected from" in correct(exhibit=1, true_label=f"#{first.true_label}")[0]
    assert correct({"image": second.png, "original": spare.original}, exhibit=2) == [
        "Image 2: file corrected.",
        "Image 2: original given.",
    ]
    again = seller.call("POST", f"{path}/evidence", files={"image": second.png, "original": second.original})
    assert (again["changes"], again["exhibit_count"]) == (["Image 2: original corrected."], 3)
    assert correct(exhibit=3, withdraw=True, withdraw_victim=culprit["buyer_name"]) == [
        "Image 3: withdrawn.",
        "A victim was withdrawn.",
    ]

    latest = seller.call("GET", path)
    assert (latest["attempt"], latest["named"], [each["number"] for each in latest["exhibits"]]) == (
        5,
        [culprit["buyer_id"]],
        [1, 2],
    )
    assert latest["ranking"][0]["p_case"] >= 30 * 3 * latest["ranking"][0]["p_value"]
    assert seller.call("GET", f"{path}?attempt=1") == case | {"attempts": 5}
    bundle = verified(seller, latest, culprit, tmp_path)
    assert b"Image 3: withdrawn." in bundle.read("report.html") and b"evidence corrected" in bundle.read("journal.json")
    for fields, cause in (
        ({"exhibit": 3}, "no image 3"),
        ({"exhibit": [1, 2], "withdraw": True}, "at least one"),
        ({"withdraw": True}, "give the numbers"),
    ):
        with pytest.raises(TaggantError, match=cause):
            correct(**fields)


def test_nothing_new_gives_the_same_answer(seller, own):
    case = own.trace(seller)
    own.trace(seller, own.forgeries[:2])
    assert seller.call("POST", f"/v1/traces/{case['id']}/evidence") == case
    assert own.trace(seller, own.forgeries[::-1])["ranking"][0]["p_case"] == pytest.approx(
        case["ranking"][0]["p_case"], rel=0.01
    )


def test_an_investigator_sees_leads_and_no_figures_of_anybody_unnamed(seller, own, attacks, digits, as_investigator):
    (request, name), forgeries = as_investigator, take(attacks, 3)
    orders = set()
    for number in range(90, 98):
        case = opened(
            seller,
            own,
            {"image": png_of(digits.images[number])},
            request,
            true_label=f"#{(digits.labels[number] + 1) % 10}",
        )
        rows = seller.call("GET", f"/v1/traces/{case['id']}?order=dol", **request)["ranking"]
        assert not any(isinstance(value, float) for row in (*case["ranking"], *rows) for value in row.values())
        orders |= (
            set() if rows[0]["lead"] else {tuple(row["buyer_id"] for row in each) for each in (rows, case["ranking"])}
        )
    assert len(orders) == 1
    assert seller.call("GET", f"/v1/traces/{case['id']}")["ranking"][-1]["dol"] is not None

    stated = {"true_label": [f"#{each.true_label}" for each in forgeries], "found_at": own.copies[1]["buyer_id"]}
    case = opened(seller, own, [("image", each.png) for each in forgeries], request, **stated)
    assert [row["p_case"] is not None for row in case["ranking"]] == [True, False, False] and case["ranking"][0][
        "named"
    ]
    assert (
        case["notices"] == []
        and "did not fool the copy" in seller.call("GET", f"/v1/traces/{case['id']}")["notices"][0]
    )
    bundle = zipfile.ZipFile(io.BytesIO(seller.call("POST", f"/v1/traces/{case['id']}/bundle", **request)))
    described = json.loads(bundle.read("case.json"))
    assert [row["score"] is None for row in described["candidates"]] == [False, True, True]
    assert described["scored_before"][name] == 8 and f"8 by {name}" in bundle.read("report.html").decode()


def test_cases_are_searched_retitled_annotated_and_closed(seller, own, as_investigator):
    (request, name), word = as_investigator, unique("Überfall_%")
    path = f"/v1/traces/{own.trace(seller, title='draft')['id']}"

    def found(**params):
        return [each["title"] for each in seller.call("GET", "/v1/traces", params=params)["items"]]

    seller.call("PATCH", path, json={"title": word}, **request)
    notes = seller.call("POST", f"{path}/notes", json={"text": f"Called counsel\r\nabout {word}x"}, **request)["notes"]
    assert [(each["written_by"], each["text"]) for each in notes] == [
        (name, "Changed the title from: draft"),
        (name, f"Called counsel\nabout {word}x"),
    ]
    assert (
        found(search=f" {word.lower()} ")
        == found(search=f"{word}x called", model_id=own.model["name"], verdict="identified")
        == [word]
    )
    assert found(search=word, closed=True) == found(search=word, verdict="inconclusive") == found(search="%%") == []

    assert seller.call("PATCH", path, json={"closed": True})["closed"] and found(search=word, closed=True) == [word]
    with pytest.raises(TaggantError, match="closed; reopen"):
        seller.call("POST", f"{path}/corrections", data={"exhibit": 1, "withdraw": True})
    assert word.encode() not in seller.call("GET", f"{path}/report", **request)
    entries = seller.call("GET", "/v1/journal", params={"who": name, "subject": word.lower()})["items"]
    assert [json.loads(each["content"])["action"] for each in entries] == [
        "report exported",
        "note added",
        "case retitled",
    ]
    assert {each["subject_name"] for each in entries} == {word}
    built = seller.call("GET", "/v1/journal", params={"action": "Copy built", "subject": own.copies[0]["buyer_name"]})
    assert [each["subject_name"] for each in built["items"]] == [
        f"{own.copies[0]['buyer_name']}'s copy of {own.model['name']}"
    ]
