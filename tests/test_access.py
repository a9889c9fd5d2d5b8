"""Every route against every kind of caller."""

import re
import socket
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import update
from taggant.app import console, routes

from taggant import limits
from taggant.errors import Unauthenticated
from taggant.service.core import access
from taggant.service.core.site import Site
from taggant.store.tables import Token, now

from .stories import bearing, unique

ADMIN = {"admin"}
SELLER = {"admin", "investigator"}
SIGNED_IN = SELLER | {"owner", "other buyer"}
ANYBODY = SIGNED_IN | {"shop", "stranger", "revoked"}
# Written out apart from the routers, so that a new or moved route fails here until somebody decides.
OPEN_TO = {
    ("GET /", "GET /console", "GET /healthz", "GET /console/sign-in", "POST /console/sign-in"): ANYBODY,
    (
        "GET /v1/public-key", "GET /v1/copies", "GET /console/", "GET /console/public-key", "POST /console/sign-out",
    ): SIGNED_IN,
    (
        "GET /v1/copies/{copy_id}/manifest", "GET /console/copies/{copy_id}/manifest",
        "GET /v1/copies/{copy_id}/companions/{name}",
    ): SELLER | {"owner"},
    ("GET /v1/copies/{copy_id}",): SELLER | {"owner", "shop"},
    ("POST /v1/buyers", "POST /v1/bulk/buyers", "POST /v1/copies", "POST /v1/bulk/copies"): ADMIN | {"shop"},
    (
        "GET /v1/copies/{copy_id}/download", "HEAD /v1/copies/{copy_id}/download",
        "GET /console/copies/{copy_id}/download", "GET /console/copies/{copy_id}/companions/{name}",
    ): {"owner"},
    ("GET /console/my-copies",): {"owner", "other buyer"},
    (
        "GET /v1/metrics", "GET /v1/journal", "GET /v1/models", "GET /v1/models/{model_id}", "GET /v1/buyers",
        "GET /v1/buyers/{buyer_id}", "POST /v1/models/{model_id}/traces", "POST /v1/traces/{case_id}/evidence",
        "GET /v1/traces", "GET /v1/traces/{case_id}", "GET /v1/traces/{case_id}/report",
        "POST /v1/traces/{case_id}/bundle", "GET /console/models", "GET /console/models/{model_id}",
        "GET /console/buyers", "GET /console/buyers/{buyer_id}", "GET /console/cases", "GET /console/new-case",
        "POST /console/models/{model_id}/preview", "POST /console/models/{model_id}/cases",
        "POST /console/cases/{case_id}/evidence", "GET /console/cases/{case_id}", "GET /console/journal",
        "GET /console/cases/{case_id}/exhibits/{number}/{view}.png", "GET /console/cases/{case_id}/ranking.csv",
        "GET /console/cases/{case_id}/report", "POST /console/cases/{case_id}/bundle",
        "POST /v1/traces/{case_id}/corrections", "PATCH /v1/traces/{case_id}", "POST /v1/traces/{case_id}/notes",
        "GET /v1/traces/{case_id}/exhibits", "POST /console/cases/{case_id}/corrections",
        "POST /console/cases/{case_id}", "GET /console/cases/{case_id}/exhibits/{number}", "GET /console/buyer-names",
        "POST /v1/models/{model_id}/leaks", "POST /v1/models/{model_id}/probes", "GET /v1/traces/{case_id}/probes",
        "POST /v1/traces/{case_id}/answers", "POST /console/models/{model_id}/leaks",
        "POST /console/models/{model_id}/probes", "GET /console/cases/{case_id}/probes",
        "POST /console/cases/{case_id}/answers",
    ): SELLER,
    (
        "POST /v1/models", "POST /v1/buyers/{buyer_id}/suspend",
        "POST /v1/buyers/{buyer_id}/reinstate", "POST /v1/buyers/{buyer_id}/token",
        "POST /v1/traces/{case_id}/arbiter-bundle", "POST /v1/tokens", "GET /v1/tokens",
        "POST /v1/tokens/{token_id}/revoke", "GET /console/new-model", "POST /console/models",
        "POST /console/models/{model_id}/issue", "POST /console/models/{model_id}/issue-to-all",
        "POST /console/buyers", "POST /console/import-buyers", "POST /console/buyers/{buyer_id}/suspension",
        "POST /console/buyers/{buyer_id}/token", "POST /console/cases/{case_id}/arbiter-bundle",
        "GET /console/tokens", "POST /console/tokens", "POST /console/tokens/{token_id}/revoke",
        "PATCH /v1/models/{model_id}", "DELETE /v1/models/{model_id}", "POST /v1/models/{model_id}/issue-to-holders",
        "PATCH /v1/buyers/{buyer_id}", "DELETE /v1/buyers/{buyer_id}", "POST /v1/copies/{copy_id}/reissue",
        "POST /v1/signing-key/replace", "POST /console/signing-key", "POST /console/models/{model_id}",
        "POST /console/models/{model_id}/deletion", "POST /console/buyers/{buyer_id}",
        "POST /console/buyers/{buyer_id}/retirement", "POST /console/buyers/{buyer_id}/deletion",
        "POST /console/copies/{copy_id}/reissue",
    ): ADMIN,
}  # fmt: skip
ALLOWED = {route: callers for group, callers in OPEN_TO.items() for route in group}


def test_every_route_is_listed():
    served = (route for router in (*routes.ROUTERS, *console.ROUTERS) for route in router.routes)
    assert {f"{method} {route.path_format}" for route in served for method in route.methods} == set(ALLOWED)


def visitor(url, token=None, is_shop=False):
    # Counted under an address of its own, so that its failed sign-ins bar no other test.
    headers = {"Origin": url, "X-Forwarded-For": "192.0.2.2"}
    client = httpx.Client(base_url=url, headers=headers, trust_env=False)
    if token:
        assert client.post("/console/sign-in", data={"token": token}).status_code == (403 if is_shop else 303)
        client.headers.update(bearing(token))
    return client


@pytest.mark.parametrize("caller", sorted(ANYBODY))
def test_nobody_reaches_what_is_not_theirs(caller, seller, sale):
    def staff(role):
        return seller.call("POST", "/v1/tokens", json={"name": unique(role), "role": role})

    spare = staff("admin")
    tokens = {"owner": sale.copies[0], "other buyer": sale.copies[1], "revoked": spare, "stranger": {"token": None}}
    client = visitor(seller.url, (tokens.get(caller) or staff(caller))["token"], caller == "shop")
    seller.call("POST", f"/v1/tokens/{spare['id']}/revoke")
    ids = {
        "model_id": sale.model["id"],
        "copy_id": sale.copies[0]["id"],
        "buyer_id": seller.call("POST", "/v1/buyers", json={"name": unique("spare")})["id"],
        "case_id": sale.trace(seller)["id"],
        "token_id": spare["id"],
        "number": 1,
        "view": "image",
        "name": "config.json",
    }
    reached = set()
    for route in sorted(ALLOWED, key=lambda route: "sign-out" in route):
        method, path = route.split()
        # These would change what other tests share, so they are asked of a record that is not there.
        is_diverted = any(word in route for word in ("DELETE", "deletion", "reissue", "{model_id}/probes"))
        response = client.request(method, path.format(**dict.fromkeys(ids, "none") if is_diverted else ids))
        assert response.status_code < 500, route
        sent_away = (
            response.headers.get("location", "").endswith("console/sign-in") and "set-cookie" not in response.headers
        )
        hidden = response.status_code == 404 and not is_diverted and "has no file called" not in response.text
        if response.status_code not in (401, 403, 429) and not sent_away and not hidden:
            reached.add(route)
    assert reached == {route for route, callers in ALLOWED.items() if caller in callers}


def test_a_buyer_lists_only_its_own_copies(seller, sale):
    mine, other = sale.copies[:2]
    listed = seller.call("GET", f"/v1/copies?buyer_id={other['buyer_id']}", headers=bearing(mine["token"]))
    assert [copy["id"] for copy in listed["items"]] == [mine["id"]]


@pytest.mark.parametrize(
    ("path", "is_admin", "length", "status"),
    [
        ("/v1/models", False, limits.MIB, 401),
        ("/v1/models", True, limits.MODEL_UPLOAD_BYTES + 1, 413),
        ("/v1/models/any/traces", True, limits.CASE_UPLOAD_BYTES + 1, 413),
        ("/v1/buyers", True, limits.OTHER_BODY_BYTES + 1, 413),
    ],
)
def test_an_upload_is_refused_before_its_body_is_sent(path, is_admin, length, status, seller):
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n"
    head += "Content-Type: multipart/form-data; boundary=b\r\n"
    head += f"Authorization: {seller.http.headers['authorization']}\r\n" * is_admin
    with socket.create_connection(("127.0.0.1", seller.http.base_url.port), 30) as connection:
        connection.sendall(head.encode() + b"\r\n")
        assert connection.recv(12) == b"HTTP/1.1 %d" % status


def test_a_body_of_unstated_length_is_limited_too(seller):
    body, headers = (b" " * limits.MIB for _ in range(5)), {"Content-Type": "application/json"}
    assert seller.http.post("/v1/buyers", content=body, headers=headers).status_code == 413


def test_guessing_is_stopped_for_that_address_alone(seller):
    transport = httpx.HTTPTransport(local_address="127.0.0.1")
    guesser = httpx.Client(base_url=seller.url, transport=transport, headers={"X-Forwarded-For": "192.0.2.1"})
    # Having signed in once earns no further guesses.
    assert guesser.get("/v1/models", headers={"Authorization": seller.http.headers["authorization"]}).is_success
    tries = range(limits.FAILED_SIGN_INS_A_MINUTE + 1)
    statuses = [guesser.get("/v1/models", headers=bearing(f"guess-{n}")).status_code for n in tries]
    assert statuses == [401] * limits.FAILED_SIGN_INS_A_MINUTE + [429]
    assert guesser.get("/v1/models", headers={"Authorization": seller.http.headers["authorization"]}).status_code == 429
    assert seller.http.get("/v1/models").status_code == 200


def test_guesses_from_one_ipv6_network_are_counted_together(seller):
    for number in range(limits.FAILED_SIGN_INS_A_MINUTE + 1):
        response = seller.http.get("/v1/models", headers=bearing("guess") | {"X-Forwarded-For": f"2001:db8::{number}"})
    assert response.status_code == 429


@pytest.mark.parametrize("path", ["/console/sign-in", "/console/nothing", "/v1/models/none", "/console"])
def test_a_malformed_host_is_no_crash(path, seller):
    assert seller.http.get(path, headers={"Host": "[bad"}).status_code < 500


def test_the_console_guards_its_cookie_forms_and_pages(seller, sale):
    client = visitor(seller.url)
    response = client.post("/console/sign-in", data={"token": sale.copies[0]["token"]})
    assert re.search("HttpOnly.*SameSite=strict", response.headers["set-cookie"])
    assert "default-src 'none'" in client.get("/console/my-copies").headers["content-security-policy"]
    assert client.get("/v1/copies").status_code == 401
    for foreign in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": ""},
        {"Origin": "http://[bad"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert client.post("/console/sign-out", headers=foreign).status_code == 403
    assert client.get("/console/my-copies").status_code == 200


def test_a_named_token_is_journalled_notes_its_use_and_expires(taggant):
    site, token = Site(), taggant("tokens", "add", "night shift", "--days", 1, "--json")["token"]
    assert access.authenticate(site, token).name == "night shift"
    assert taggant("tokens", "list", "--json")["items"][0]["last_used_at"]
    assert "night shift" in taggant("journal", "list", "--json")["items"][0]["content"]
    with site.writing() as session:
        session.execute(update(Token).values(expires_at=now() - timedelta(seconds=1)))
    with pytest.raises(Unauthenticated, match="expired"):
        access.authenticate(site, token)


def test_the_first_token_is_made_once():
    site = Site()
    assert access.authenticate(site, access.first_admin_token(site)).role == "admin"
    assert access.first_admin_token(site) is None
