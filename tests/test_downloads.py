"""What counts as a download, and the buyer's documented commands."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select, update

from taggant.demo.buyer import forge
from taggant.demo.local import wait_for
from taggant.store.tables import Copy, JournalEntry

from .servers import program
from .stories import bearing, unique


class Buyer:
    def __init__(self, deployment, model):
        self.seller, self.site = deployment.seller, deployment.site()
        self.copy = self.seller.sell(model["id"], unique("buyer"))
        self.path = f"/v1/copies/{self.copy['id']}/download"

    def get(self, span=None):
        ranges = {"Range": f"bytes={span}"} if span else {}
        return self.seller.http.get(self.path, headers=bearing(self.copy["token"]) | ranges)

    def downloads(self):
        with self.site.reading() as session:
            mine = (JournalEntry.subject_id == self.copy["id"], JournalEntry.content.contains("downloaded"))
            count = session.scalar(select(func.count()).where(*mine))
            assert bool(session.get(Copy, self.copy["id"]).first_downloaded_at) == bool(count)
        return count


@pytest.fixture
def buyer(embedded, sale):
    return Buyer(embedded, sale.model)


def test_only_a_whole_file_is_a_download(buyer):
    size = buyer.copy["size"]
    statuses = [buyer.get(span).status_code for span in (f"{size}-", "junk", "0-0", "-1", "0-0", "1000-1999")]
    assert statuses == [416, 400, 206, 206, 206, 206] and buyer.downloads() == 0
    buyer.get("1500-")
    assert buyer.downloads() == 0
    buyer.get("0-999")
    assert buyer.downloads() == 1
    assert len(buyer.get("0-5,9-20").content) == size
    buyer.get("0-0")
    assert buyer.downloads() == 2


def test_a_cancelled_download_counts_only_once_it_is_resumed(buyer, embedded):
    large = os.urandom(60_000_000)
    digest = buyer.site.files.put(large)
    with buyer.site.writing() as session:
        session.execute(update(Copy).filter_by(id=buyer.copy["id"]).values(sha256=digest, size=len(large)))
    logged = embedded.logs().count("/download")
    with socket.create_connection(("127.0.0.1", buyer.seller.http.base_url.port), 30) as connection:
        head = f"GET {buyer.path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {buyer.copy['token']}\r\n\r\n"
        connection.sendall(head.encode())
        received = connection.makefile("rb").read(1_000_000).partition(b"\r\n\r\n")[2]
    wait_for(lambda: embedded.logs().count("/download") > logged, 60)
    assert buyer.downloads() == 0
    assert received + buyer.get(f"{len(received)}-").content == large
    assert buyer.downloads() == 1


def test_one_byte_does_not_make_a_suspect_and_leaving_one_out_does_not_hide_one(buyer, sale, digits):
    file = buyer.site.files.get(buyer.copy["sha256"])
    forgeries = forge(file, "pgd", digits.images[20:], digits.labels[20:], 5)
    buyer.get("0-0")
    assert sale.trace(buyer.seller, forgeries)["named"] == []
    buyer.get(f"0-{len(file) - 2}")
    case = sale.trace(buyer.seller, forgeries)
    assert case["named"] == [buyer.copy["buyer_id"]] and "No whole download" in case["notices"][0]


@given(st.lists(st.tuples(st.integers(0, 2000), st.integers(1, 9)), max_size=200))
def test_joined_spans_stay_few_and_lose_no_byte(pieces):
    from taggant.service.selling.downloads import MOST_SPANS, joined

    spans = joined([[start, start + length] for start, length in pieces])
    sent, covered = {n for s, length in pieces for n in range(s, s + length)}, {n for s in spans for n in range(*s)}
    assert len(spans) <= MOST_SPANS and covered >= sent
    assert covered == sent or len(spans) == MOST_SPANS


def test_the_documented_commands_survive_an_error_and_resume(buyer, tmp_path):
    program("curl")
    documented = re.search(r"```sh\n(.*?)```", (Path(__file__).parents[1] / "docs/buying.md").read_text(), re.DOTALL)[1]

    def run(token):
        settings = {"URL": buyer.seller.url, "TOKEN": token, "ID": buyer.copy["id"], "no_proxy": "*"}
        script = re.sub("export .*", "", documented)
        subprocess.run(["bash", "-c", script], env=os.environ | settings, cwd=tmp_path, capture_output=True)

    whole = buyer.site.files.get(buyer.copy["sha256"])
    run("tgt_mistyped")
    assert not [path for path in tmp_path.iterdir() if path.is_file() and path.read_bytes()]
    (tmp_path / "model.pt").write_bytes(whole[:1000])
    for token in ("tgt_mistyped", buyer.copy["token"], buyer.copy["token"]):
        run(token)
    assert (tmp_path / "model.pt").read_bytes() == whole
    assert "PUBLIC KEY" in (tmp_path / "seller.pem").read_text()
