"""The console in real Chromium."""

import csv
import io
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from taggant.demo.buyer import forge
from taggant.demo.digits import NAMES
from taggant.inputs.images import png_of

from .servers import HttpsProxy, program
from .stories import register, unique

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module", params=["embedded", "on PostgreSQL behind an HTTPS proxy"])
def front(request, tmp_path_factory):
    """A deployment, and the address at which a browser reaches it."""
    if request.param == "embedded":
        deployment = request.getfixturevalue("embedded")
        yield deployment, deployment.seller.url
        return
    deployment = request.getfixturevalue("scaled")
    with HttpsProxy(tmp_path_factory.mktemp("proxy"), deployment.seller.url) as proxy:
        yield deployment, proxy.ready().url


@pytest.fixture
def admin(front):
    return front[0].seller


@pytest.fixture
def sign_in(browser, front):
    (deployment, url), faults, contexts = front, [], []

    def signed_in(token=deployment.environment["TAGGANT_ADMIN_TOKEN"]):
        contexts.append(context := browser.new_context(base_url=f"{url}/console/", ignore_https_errors=True))
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda r: r.url.startswith((f"{url}/", "data:")) or faults.append(r.url))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog))
        page.on("response", lambda response: response.status == 404 and faults.append(response.url))
        page.goto(f"{url}/")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    yield signed_in
    for context in contexts:
        context.close()
    assert faults == []


def press(page, name):
    """Reach a link or a button with Tab alone, and use it."""
    target = page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).first
    expect(target).to_be_visible()
    for _ in range(200):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    pytest.fail(f"{name} cannot be reached by keyboard")


def downloaded(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.path().read_bytes()


def upload(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def test_from_sign_in_to_a_verdict_and_its_report_by_keyboard(sign_in, digits):
    page, model, culprit = sign_in(), unique("console"), unique("=1+1 <img src=x onerror=alert(1)>")
    press(page, "Register a model")
    page.get_by_label("Name", exact=True).fill(model)
    page.get_by_label("Weights").set_input_files(digits.model)
    page.get_by_label("Samples").set_input_files(upload("samples.zip", b"junk"))
    press(page, "Check and register")
    expect(page.get_by_role("alert")).to_contain_text("not a folder, a zip or an .npz")
    page.get_by_label("Samples").set_input_files(digits.samples)
    press(page, "Check and register")
    expect(page.locator(".facts")).to_contain_text("points")
    model_page, names = page.url, [culprit, unique("honest")]

    press(page, "Buyers")
    page.get_by_label("Or a CSV").set_input_files(upload("buyers.csv", "\r\n".join(["\ufeffName", *names]).encode()))
    press(page, "Import")
    rows = list(csv.DictReader(io.StringIO(downloaded(page, "Save as CSV").decode("utf-8-sig"))))
    assert rows[0]["name"] == f"'{culprit}"

    page.goto(model_page)
    for count, name in enumerate(names, 1):
        page.get_by_label("Buyer's name").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator("#copies .badge.ready")).to_have_count(count)

    buyers_page = sign_in(rows[0]["token"])
    expect(buyers_page.get_by_role("heading", level=1)).to_have_text(f"Copies for {culprit}")
    forgeries = forge(downloaded(buyers_page, "Download"), "hopskipjump", digits.images, digits.labels, 5, 2500)

    press(page, "Open a case")
    page.get_by_label("Suspect images").set_input_files([upload(f"{n}.png", f.png) for n, f in enumerate(forgeries)])
    for number, forgery in enumerate(forgeries):
        row = page.locator(".exhibit").nth(number)
        expect(row.locator(".guesses button")).to_have_count(4)
        row.get_by_label("True label").select_option(label=NAMES[forgery.true_label])
    page.get_by_label("Original").first.set_input_files(upload("original.png", forgeries[0].original))
    press(page, "Trace")
    expect(page.locator(".sentence")).to_contain_text(f"made on the copy sold to {culprit};")
    expect(page.get_by_alt_text("Exhibit 1: difference")).to_have_js_property("naturalWidth", 32)
    assert downloaded(page, "Signed bundle").startswith(b"PK")
    assert f'"\'{culprit}"' in downloaded(page, "as CSV").decode()
    press(page, "Report")
    expect(page.locator(".verdict")).to_contain_text(culprit)
    expect(page.locator("body")).to_contain_text("assumes an honest seller")
    expect(page.locator("body")).not_to_contain_text(names[1])


def test_a_buyer_is_suspended_reinstated_and_given_a_new_token(sign_in, admin):
    buyer, page = admin.call("POST", "/v1/buyers", json={"name": unique("buyer")}), sign_in()
    buyers_page = sign_in(buyer["token"])
    page.goto(f"buyers/{buyer['id']}")
    for button, badge in (("Suspend", "Suspended"), ("Reinstate", "Active")):
        press(page, button)
        expect(page.locator("h1 .badge")).to_have_text(badge)
    press(page, "Replace token")
    expect(page.locator(".token")).to_contain_text("tgt_")
    press(page, "Done")
    expect(page.get_by_role("heading", level=1)).to_have_text("Buyers")
    buyers_page.reload()
    expect(buyers_page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_the_cookie_stays_with_the_console_and_ends_at_sign_out(sign_in, front):
    page, address = sign_in(), urlsplit(front[1])
    (cookie,) = page.context.cookies()
    assert (cookie["path"], cookie["secure"]) == (f"{address.path}/console", address.scheme == "https")
    page.goto(f"{front[1]}/console")
    press(page, "Sign out")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
    assert page.context.cookies() == []


def test_no_page_is_wider_than_a_phone(sign_in, admin, digits):
    page, model = sign_in(), register(admin, digits)
    copy, case = admin.sell(model["id"], unique("buyer")), admin.trace(model["id"], [png_of(digits.images[0])], [0])
    page.set_viewport_size({"width": 360, "height": 700})
    own = [f"models/{model['id']}", f"buyers/{copy['buyer_id']}", f"cases/{case['id']}"]
    for path in ("models", "new-model", "buyers", "cases", "journal", "tokens", *own, f"{own[-1]}/report"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
