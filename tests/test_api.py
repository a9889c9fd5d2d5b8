import hashlib
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from taggant import limits
from taggant.demo.local import wait_for
from taggant.errors import TaggantError

from .pictures import SAME_PIXELS, npy, saved, zipped
from .stories import bearing, unique


def test_the_same_pixels_give_the_same_ranking_in_every_format(seller, sale):
    forgery = sale.forgeries[0]
    # Few enough colours for a palette.
    pixels = np.array(Image.open(io.BytesIO(forgery.png)).quantize(256).convert("RGB"))
    first, *others = (
        seller.trace(sale.model["id"], [write(pixels)], [forgery.true_label])["ranking"]
        for write in SAME_PIXELS.values()
    )
    assert all(ranking == first for ranking in others)


def test_a_label_is_taken_by_name_and_a_ranking_in_dol_order(seller, sale):
    forgery, path = sale.forgeries[0], f"/v1/models/{sale.model['id']}/traces"
    name = sale.model["spec"]["class_names"][forgery.true_label].upper()
    by_name = seller.call("POST", path + "?order=dol", files={"image": forgery.png}, data={"true_label": name})
    by_index = sale.trace(seller, [forgery])
    assert [row["dol"] for row in by_name["ranking"]] == sorted(
        (row["dol"] for row in by_index["ranking"]), reverse=True
    )


def test_another_size_is_traced_with_a_notice(seller, sale):
    assert "resized" in seller.trace(sale.model["id"], [saved(np.zeros((50, 70, 3), np.uint8))], [0])["notices"][0]


def test_evidence_is_added_later_and_earlier_results_are_kept(seller, sale):
    first, second = sale.forgeries[:2]
    case = sale.trace(seller, [first])
    files, data = {"image": second.png, "original": second.original}, {"true_label": f"#{second.true_label}"}
    again = seller.call("POST", f"/v1/traces/{case['id']}/evidence", files=files, data=data)
    assert (again["attempt"], len(again["exhibits"])) == (2, 2)
    assert again["exhibits"][1]["sha256"] == hashlib.sha256(second.png).hexdigest()
    assert seller.call("GET", f"/v1/traces/{case['id']}?attempt=1")["ranking"] == case["ranking"]


def test_a_leader_by_chance_is_not_called_a_lead(seller, sale):
    forgery = sale.forgeries[0]
    for label in set(range(10)) - {forgery.true_label}:
        case = seller.trace(sale.model["id"], [forgery.original], [label])
        leader = case["ranking"][0]
        assert (leader["buyer_name"] in case["summary"]) == (leader["p_value"] * case["candidates"] <= 0.05)


def test_a_named_victim_is_set_aside(seller, sale):
    case = sale.trace(seller, victim=sale.copies[0]["buyer_name"])
    assert case["named"] == [] and case["ranking"][-1]["victim"]
    assert f"matches the copy of {sale.copies[0]['buyer_name']}, who was given as a victim" in case["summary"]


@pytest.mark.parametrize(
    ("images", "fields", "status", "cause"),
    [
        ([b"junk"], {"true_label": "0"}, 422, "not a PNG"),
        ([npy(np.full((32, 32), np.nan))], {"true_label": "0"}, 422, "NaN"),
        ([None], {"true_label": "eleven"}, 422, "no class name"),
        ([None], {"found_at": "nobody"}, 404, "no buyer"),
        ([None], {"box": "1,2,3"}, 422, "a box is"),
        ([None], {"box": "0,0,33,32"}, 422, "the box leaves"),
        ([b"PK junk"], {}, 422, "not a readable zip"),
        ([zipped({"notes.txt": b""})], {}, 422, "holds no images"),
        ([zipped({"a.png": b"", "labels.csv": b"file,label\nb.png,0"})], {}, 422, "b.png is not among"),
        ([None] * 3, {"true_label": ["0", "1"]}, 422, "3 images and 2 true labels"),
        ([None], {"true_label": "0", "victim": "nobody"}, 404, "no buyer"),
        ([zipped({f"{n}.png": b"" for n in range(limits.IMAGES_IN_A_CASE + 1)})], {}, 413, "at most"),
        ([], {"true_label": "0"}, 422, "at least one image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_evidence_gets_a_problem_document_and_leaves_no_case(images, fields, status, cause, seller, sale):
    before = seller.call("GET", "/v1/traces")["total"]
    files = [("image", ("suspect.png", image or sale.forgeries[0].png)) for image in images]
    response = seller.http.post(f"/v1/models/{sale.model['id']}/traces", files=files, data=fields)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert cause in response.json()["detail"]
    assert seller.call("GET", "/v1/traces")["total"] == before


def test_a_download_has_its_hash_as_etag(seller, sale):
    copy = sale.copies[0]
    path, headers = f"/v1/copies/{copy['id']}/download", bearing(copy["token"])
    head = seller.http.head(path, headers=headers).headers
    assert (head["etag"], int(head["content-length"])) == (f'"{copy["sha256"]}"', len(sale.file))
    assert seller.http.get(path, headers=headers | {"If-None-Match": head["etag"]}).status_code == 304


def test_suspension_stops_downloads_and_not_traces(seller, sale):
    culprit = sale.copies[0]
    seller.call("POST", f"/v1/buyers/{culprit['buyer_id']}/suspend")
    try:
        with pytest.raises(TaggantError, match="suspended"):
            seller.download(culprit)
        assert sale.trace(seller)["named"] == [culprit["buyer_id"]]
    finally:
        seller.call("POST", f"/v1/buyers/{culprit['buyer_id']}/reinstate")
    assert seller.download(culprit) == sale.file


def test_a_replaced_token_stops_working(seller):
    buyer = seller.call("POST", "/v1/buyers", json={"name": unique("buyer")})
    fresh = seller.call("POST", f"/v1/buyers/{buyer['id']}/token")
    assert [seller.http.get("/v1/copies", headers=bearing(b["token"])).status_code for b in (buyer, fresh)] == [
        401,
        200,
    ]


def test_buyers_are_added_all_or_none_and_ordered_in_bulk(seller, sale):
    names = [unique("bulk") for _ in range(3)]
    with pytest.raises(TaggantError, match="already"):
        seller.call("POST", "/v1/bulk/buyers", json={"names": [*names, sale.copies[0]["buyer_name"].upper()]})
    ids = [buyer["id"] for buyer in seller.call("POST", "/v1/bulk/buyers", json={"names": names})]
    orders = seller.call("POST", "/v1/bulk/copies", json={"model_id": sale.model["id"], "buyer_ids": ids})
    assert len({seller.finished(f"/v1/copies/{order['id']}")["sha256"] for order in orders}) == 3


def test_traces_at_once_agree(seller, sale, case):
    with ThreadPoolExecutor(6) as pool:
        leaders = list(pool.map(lambda _: sale.trace(seller)["ranking"][0], range(6)))
    assert {leader["p_value"] for leader in leaders} == {leaders[0]["p_value"]}
    assert leaders[0]["p_value"] == pytest.approx(case["ranking"][0]["p_value"], rel=1e-3)


def test_secrets_on_disk_are_hashed_or_private(embedded, sale):
    home = embedded.folder / "home"
    wait_for(lambda: not list(home.rglob(".partial-*")), 10)
    assert all(path.stat().st_mode & 0o077 == 0 for path in (home, *home.rglob("*")))
    stored = b"".join(path.read_bytes() for path in home.glob("taggant.db*"))
    assert sale.copies[0]["id"].encode() in stored
    assert sale.copies[0]["token"].encode() not in stored
    assert embedded.environment["TAGGANT_ADMIN_TOKEN"].encode() not in stored


@pytest.mark.parametrize(
    "call",
    ["GET /v1/copies?buyer_id=", "GET /v1/copies?model_id=", "GET /v1/models/", "POST /v1/traces/{}/bundle?buyer_id="],
)
def test_an_empty_reference_is_never_everything(call, seller, case):
    assert seller.http.request(*call.format(case["id"]).split()).status_code == 404


def test_slow_requests_have_buckets(seller):
    assert b'le="600.0"' in seller.call("GET", "/v1/metrics")
