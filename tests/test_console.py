"""The console in real Chromium."""

import csv
import io
import os
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import update

from taggant.demo.buyer import forge
from taggant.demo.digits import NAMES
from taggant.inputs.images import png_of
from taggant.store.tables import Attempt

from .pictures import saved, zipped
from .servers import HttpsProxy, program
from .stories import answers_of, log_of, register, sell_and_attack, unique, weights_of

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
    page.get_by_role("button", name="Weights").set_input_files(digits.model)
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
    forgeries = forge(downloaded(buyers_page, "Download"), "pgd", digits.images, digits.labels, 5)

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


@pytest.fixture(scope="module")
def sold(front, digits):
    return sell_and_attack(front[0].seller, digits)


def test_an_investigator_scans_a_log_corrects_a_slip_and_exports_the_report(sign_in, admin, sold, digits):
    page = sign_in(admin.call("POST", "/v1/tokens", json={"name": unique("staff"), "role": "investigator"})["token"])
    (culprit, victim, _), title = (copy["buyer_name"] for copy in sold.copies), unique("log")
    page.goto(f"new-case?model={sold.model['id']}")
    page.get_by_label("Suspect images").set_input_files(
        upload("log.zip", zipped(log_of(digits, sold.forgeries, "bad")))
    )
    expect(page.locator(".guesses")).to_contain_text("A log")
    page.get_by_label("Title").fill(title)
    page.get_by_label("Found at").fill(culprit)
    page.get_by_role("button", name="Trace").dblclick()
    expect(page.locator(".sentence")).to_contain_text(f"matches the copy of {culprit}, who was given as a victim")

    page.get_by_label("Every image was found at").fill(victim)
    press(page, "Correct and trace again")
    expect(page.locator(".sentence")).to_contain_text(f"made on the copy sold to {culprit};")
    captions = page.locator(".evidence figcaption").all_inner_texts()
    assert len(captions) >= 3 and all("bad/" in each and f"Against {culprit}" in each for each in captions)
    expect(page.locator(".evidence img").first).to_have_js_property("naturalWidth", 32)
    expect(page.locator("tbody tr")).to_have_count(1)

    press(page, "Correct image")
    number = int(captions[0].partition("bad/")[2][0])
    page.get_by_label("True label").select_option(label=NAMES[sold.forgeries[number].true_label])
    press(page, "Correct and trace again")
    expect(page.locator("[data-changes]")).to_contain_text("true label given")
    with page.expect_navigation():
        press(page, "Trace again")
    page.get_by_label("New note").fill("<b>Checked</b>")
    press(page, "Add note")
    expect(page.locator(".note")).to_have_text("<b>Checked</b>")
    expect(page.get_by_role("navigation", name="Attempts").get_by_role("link")).to_have_count(3)
    press(page, "Close case")
    expect(page.locator("h1 .badge")).to_have_text("Closed")
    downloaded(page, "as CSV")
    press(page, "Report")
    expect(page.locator("body")).to_contain_text("Tracing report")
    assert page.locator("h2").all_inner_texts()[:3] == ["Finding", "The chance of error", "What this does not show"]
    expect(page.locator("body")).to_contain_text("DOL, the difference of logits")

    page.goto(f"cases?search={title}&state=closed&verdict=&model=")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.goto("journal")
    page.get_by_label("Subject").fill(title)
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr").first).to_contain_text(f"report exported {title}", use_inner_text=True)
    expect(page.locator("tbody tr").nth(1)).to_contain_text("ranking exported")


def test_a_doubtful_label_is_warned_of_a_box_is_drawn_and_a_form_opens_one_case(sign_in, admin, sold, digits):
    page, label, title = sign_in(), int(digits.labels[0]), unique("twice")
    page.goto(f"new-case?model={sold.model['id']}")
    page.get_by_label("Suspect images").set_input_files(upload("clean.png", png_of(digits.images[0])))
    expect(page.locator(".guesses button").first).to_have_text(NAMES[label])
    page.locator(".guesses button").last.click()
    expect(page.get_by_role("status")).to_contain_text("looks wrong")
    page.locator(".guesses button").first.click()
    expect(page.get_by_role("status")).to_be_hidden()
    press(page, "Remove")

    screenshot = Image.effect_noise((112, 56), 50).convert("RGB")
    screenshot.paste(Image.open(io.BytesIO(png_of(digits.images[0]))), (40, 10))
    page.get_by_label("Suspect images").set_input_files(upload("screenshot.png", saved(screenshot)))
    expect(picture := page.locator(".frame img")).to_have_js_property("naturalWidth", 112)
    picture.drag_to(picture, source_position={"x": 80, "y": 20}, target_position={"x": 144, "y": 84})
    expect(page.get_by_label("Box")).to_have_value("40, 10, 72, 42")
    page.get_by_label("True label").select_option(label=NAMES[label])
    page.get_by_label("Title").fill(title)
    send = "form => fetch(form.action, {method: 'POST', body: fieldsOf(form)}).then(response => response.url)"
    first = page.locator("form[data-preview]").evaluate(send)
    press(page, "Trace")
    expect(page).to_have_url(first)
    expect(page.locator(".verdict .badge")).to_have_text("Not adversarial")
    expect(page.locator(".chart")).to_have_count(0)
    assert admin.call("GET", "/v1/traces", params={"search": title})["total"] == 1


def test_a_queued_trace_updates_itself_and_a_failed_one_says_why(sign_in, front, admin, sold):
    page, case = sign_in(), sold.trace(admin)

    def set_state(**values):
        with front[0].site().writing() as session:
            session.execute(update(Attempt).filter_by(case_id=case["id"]).values(**values))

    set_state(status="queued", verdict=None)
    page.goto(f"cases/{case['id']}")
    expect(page.locator(".sentence")).to_have_text("The trace is waiting for a worker.")
    expect(page.get_by_role("link", name="Report")).to_have_count(0)
    set_state(status="ready", verdict=case["verdict"])
    expect(page.locator(".sentence")).to_have_text(case["summary"])

    page.goto(f"new-case?model={sold.model['id']}")
    page.get_by_label("Suspect images").set_input_files(upload("log.zip", zipped({"a.png": b"junk"})))
    press(page, "Trace")
    expect(page.locator(".verdict.failed")).to_contain_text("none of the images can be read: a.png is not a PNG")
    page.get_by_label("Suspect images").set_input_files(upload("0.png", sold.forgeries[0].png))
    press(page, "Trace again")
    expect(page.locator(".notice").first).to_contain_text("Image 1 could not be read")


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
    expect(page.get_by_role("heading", level=1)).to_contain_text("Buyers")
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
    for path in (
        "models",
        "new-model",
        "buyers",
        "cases",
        "journal",
        "tokens",
        *own,
        f"{own[-1]}/report",
        f"{own[-1]}/exhibits/1",
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_issuing_to_all_acts_on_what_was_confirmed_and_the_page_keeps_up(sign_in, admin, digits):
    first, page = register(admin, digits), sign_in()
    holder = admin.sell(first["id"], unique("Zoë Müller"))
    page.goto(f"models/{first['id']}")
    press(page, "Register the next version")
    page.get_by_label("Name", exact=True).fill(unique("next"))
    page.get_by_label("Weights", exact=False).first.set_input_files(digits.model)
    page.get_by_label("Samples", exact=False).first.set_input_files(digits.samples)
    page.get_by_label("Accuracy budget").fill("0,3")
    press(page, "Check and register")
    expect(page.get_by_role("alert")).to_have_text("The accuracy budget must be a number, with a point for decimals.")
    page.get_by_label("Accuracy budget").fill("")
    press(page, "Check and register")
    expect(page.get_by_role("button", name="Issue to the 1 holding")).to_be_visible()
    late = admin.sell(first["id"], unique("late"))
    press(page, "Issue to the 1 holding")
    expect(page.locator("#counts")).to_have_text("1 ready")
    expect(page.locator("#copies")).to_contain_text(holder["buyer_name"])
    expect(page.locator("#copies")).not_to_contain_text(late["buyer_name"])

    page.get_by_label("Buyer's name").fill(f" muller  {holder['buyer_name'][-6:]}")
    expect(page.locator("#buyers option")).to_have_attribute("value", holder["buyer_name"])
    page.get_by_label("State").select_option("failed")
    press(page, "Find")
    expect(page.locator("#copies")).to_have_text("No copy matches.")

    page.goto(f"buyers/{holder['buyer_id']}")
    press(page, "Reissue")
    expect(page.locator(".notice")).to_contain_text("colluding")
    expect(page.locator("#copies .badge.ready")).to_have_count(2)
    expect(page.locator("#copies .badge.replaced")).to_have_count(1)


def test_records_are_renamed_retired_and_deleted_and_the_key_replaced(sign_in, admin, digits):
    page, model = sign_in(), register(admin, digits, recipe="paper")
    buyer = admin.call("POST", "/v1/buyers", json={"name": unique("typo")})
    for kind, record, field, save in (("models", model, "Model's name", "Rename"), ("buyers", buyer, "Name", "Save")):
        page.goto(f"{kind}/{record['id']}")
        page.get_by_label(field, exact=True).fill(name := unique("Crème"))
        press(page, save)
        expect(page.locator("h1")).to_contain_text(name)
        press(page, "Retire")
        expect(page.locator("h1 .badge")).to_have_text("Retired")
        page.goto(f"{kind}?search=+{name.replace('è', 'E')}+")
        expect(page.locator("h1 .total")).to_have_text("0")
        page.get_by_label("State").select_option("retired")
        press(page, "Find")
        expect(page.locator("h1 .total")).to_have_text("1")
        press(page, name)
        with page.expect_navigation(url=f"**/{kind}"):
            press(page, "Delete")
        assert admin.http.get(f"/v1/{kind}/{record['id']}").status_code == 404
    page.goto("journal")
    press(page, "Replace the signing key")
    expect(page.locator("tbody tr").first).to_contain_text("signing key replaced")
    page.goto("tokens")
    expect(page.locator(".facts")).to_contain_text("adds buyers")


def test_new_tokens_outlast_a_reload_and_a_changed_file_is_named(sign_in, tmp_path):
    page, names, file = sign_in(), [unique("imported") for _ in range(40)], tmp_path / "buyers.csv"
    page.goto("buyers")
    file.write_text("name")
    page.get_by_label("Or a CSV").set_input_files(file)
    # The browser notes a file's time when it first looks at it.
    assert page.get_by_label("Or a CSV").evaluate("input => input.files[0].size") == 4
    # Past what any other form may send.
    file.write_text(
        "".join(f"{name},{name}-id,{'x' * 120_000}\n" for name in names).join(["name,external_id,notes\n", ""])
    )
    os.utime(file, (0, 0))
    press(page, "Import")
    expect(page.get_by_role("alert")).to_have_text(
        "buyers.csv has changed or moved since you picked it. Pick it again."
    )
    page.get_by_label("Or a CSV").set_input_files(file)
    press(page, "Import")
    sheet = downloaded(page, "Save as CSV")
    page.reload()
    expect(page.locator(".token")).to_have_count(len(names))
    assert downloaded(page, "Save as CSV") == sheet and f"{names[0]}-id".encode() in sheet
    press(page, "Done")
    expect(page.get_by_label("Or a CSV")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


@pytest.mark.slow
def test_a_leak_is_traced_from_its_file_and_from_its_answers(sign_in, admin, digits):
    page, sale = sign_in(), sell_and_attack(admin, digits, buyers=2)
    sold_to = f"comes from the copy sold to {sale.copies[0]['buyer_name']};"
    page.goto(f"new-case?model={sale.model['id']}")
    page.get_by_label("Model file").set_input_files(upload("found.safetensors", weights_of(sale.file)))
    press(page, "Find whose file it is")
    expect(page.locator(".sentence")).to_contain_text(sold_to)

    page.goto(f"new-case?model={sale.model['id']}")
    page.get_by_label("Number of probes").fill("400")
    press(page, "Make probes")
    answers = answers_of(sale.file, downloaded(page, "Download the 400 probes"))
    page.get_by_label("Answers").set_input_files(upload("answers.csv", answers.encode()))
    press(page, "Trace the answers")
    expect(page.locator(".sentence")).to_contain_text(sold_to)
    assert downloaded(page, "Signed bundle").startswith(b"PK")
