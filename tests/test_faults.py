"""Real processes, really killed. After each fault every order must end as one ready copy or a clear failure."""

import hashlib
import os
import resource
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from obstore.store import S3Store
from sqlalchemy import func, select, update

from taggant.demo.local import wait_for
from taggant.errors import TaggantError
from taggant.inputs.images import png_of
from taggant.service.running import work
from taggant.store.tables import Job, JournalEntry, StoredSecret

from .deployments import running
from .stories import bearing, register, unique

PATIENCE = 120


def on(*kinds, slow=()):
    marked = [pytest.param(kind, marks=[pytest.mark.slow] * (kind in slow)) for kind in kinds]
    return pytest.mark.parametrize("shop", marked, indirect=True)


class Shop:
    def __init__(self, deployment, digits):
        self.deployment, self.seller, self.site = deployment, deployment.seller, deployment.site()
        self.model, self.orders = register(self.seller, digits), []
        self.image = png_of(digits.images[0])

    def new_buyer(self):
        return self.seller.call("POST", "/v1/buyers", json={"name": unique("buyer")})

    def order(self, count=1, buyer=None):
        for each in [buyer or self.new_buyer() for _ in range(count)]:
            order = self.seller.call("POST", "/v1/copies", json={"model_id": self.model["id"], "buyer_id": each["id"]})
            self.orders.append(order | {"token": each["token"]})
        return self.orders[-1]

    def copies(self):
        return self.seller.call("GET", f"/v1/copies?model_id={self.model['id']}")["items"]

    def wait_until_building(self):
        wait_for(lambda: any(copy["status"] == "building" for copy in self.copies()), PATIENCE, 0.01)

    def trace(self):
        return self.seller.trace(self.model["id"], [self.image], [0])

    def settle(self, may_fail=False):
        wait_for(lambda: all(copy["status"] in ("ready", "failed") for copy in self.copies()), PATIENCE, 0.2)
        tokens, copies = {order["id"]: order["token"] for order in self.orders}, self.copies()
        assert sorted(copy["id"] for copy in copies) == sorted(tokens)
        ready = [copy for copy in copies if copy["status"] == "ready"]
        assert all(may_fail and copy["error"] for copy in copies if copy not in ready)
        with self.site.reading() as session:
            for copy in ready:
                file = self.seller.download(copy | {"token": tokens[copy["id"]]})
                assert hashlib.sha256(file).hexdigest() == copy["sha256"]
                built = (JournalEntry.subject_id == copy["id"], JournalEntry.content.contains("copy built"))
                assert session.scalar(select(func.count()).where(*built)) == 1
        assert {row["copy_id"] for row in self.trace()["ranking"]} == {copy["id"] for copy in ready}
        assert self.deployment.run("journal", "check", "--json")["valid"]


@pytest.fixture
def shop(request, digits):
    return Shop(request.getfixturevalue(request.param), digits)


def job_runners(processes):
    """The children that do jobs. Celery has another, which only tidies semaphores."""
    children = (pid for process in processes for pid in process.members() if pid != process.child.pid)
    return [pid for pid in children if b"_tracker" not in Path(f"/proc/{pid}/cmdline").read_bytes()]


@on("embedded", "scaled")
def test_a_worker_is_killed_mid_job(shop):
    shop.order(4)
    # Frozen first, so that the job is known to be unfinished when its worker dies.
    while True:
        shop.wait_until_building()
        pids = job_runners(shop.deployment.workers or shop.deployment.apis)
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        # A commit that was already on its way may still land.
        time.sleep(0.3)
        if building := [copy["id"] for copy in shop.copies() if copy["status"] == "building"]:
            break
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
        shop.order(2)
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    shop.settle()
    with shop.site.reading() as session:
        assert max(session.get(Job, job_id).tries for job_id in building) > 1


@on("scaled", slow=["scaled"])
def test_whole_workers_are_killed_and_started_again(shop):
    shop.order(6)
    shop.wait_until_building()
    for worker in shop.deployment.workers:
        worker.restart()
    shop.settle()


@on("embedded", "scaled", slow=["scaled"])
def test_the_api_is_killed_mid_upload(shop):
    shop.order(3)
    models = shop.seller.call("GET", "/v1/models")["total"]
    head = "POST /v1/models HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n"
    head += f"Authorization: {shop.seller.http.headers['authorization']}\r\n"
    head += "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
    head += '--b\r\nContent-Disposition: form-data; name="samples"; filename="s"\r\n\r\n'
    with socket.create_connection(("127.0.0.1", shop.seller.http.base_url.port)) as connection:
        connection.sendall(head.encode() + bytes(30_000_000))
        shop.deployment.apis[0].restart()
    shop.settle()
    assert shop.seller.call("GET", "/v1/models")["total"] == models


@on("scaled")
def test_redis_restarts_empty(shop, redis):
    shop.order(3)
    redis.kill()
    shop.order(2)
    redis.launch().ready()
    shop.settle()


@on("scaled")
def test_postgres_restarts(shop, postgres):
    shop.order(4)
    shop.wait_until_building()
    postgres.kill()
    assert shop.seller.http.get("/healthz").status_code == 503
    postgres.launch().ready()
    shop.settle()


@on("embedded", "scaled", slow=["scaled"])
def test_a_job_is_delivered_twice(shop):
    job_id = shop.order()["id"]
    for _ in range(2):
        if shop.deployment.is_scaled:
            shop.site.broker.announce(1)
        else:
            work.run(shop.site, job_id)
    shop.settle()


@on("embedded", "scaled", slow=["embedded"])
def test_one_copy_is_ordered_twenty_times_at_once(shop):
    buyer = shop.new_buyer()
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda _: shop.order(buyer=buyer), range(20)))
    assert len(shop.orders) == 20 and len({order["id"] for order in shop.orders}) == 1
    shop.settle()


@contextmanager
def without_room(processes):
    """Writes past the first 100 kB of any file fail, as they do on a full disk."""
    pids = [pid for process in processes for pid in process.members()]

    def limit(size):
        for pid in pids:
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(100_000)
    try:
        yield
    finally:
        limit(resource.RLIM_INFINITY)


@on("embedded", "scaled", slow=["scaled"])
def test_the_disk_fills(shop, request):
    shop.order()
    shop.settle()
    buyers = [shop.new_buyer() for _ in range(3)]
    shop.order(3)
    stores = [request.getfixturevalue("s3")] if shop.deployment.is_scaled else []
    with without_room([*shop.deployment.apis, *shop.deployment.workers, *stores]):
        for buyer in buyers:
            with suppress(TaggantError):
                shop.order(buyer=buyer)
        files = {"image": shop.image + bytes(200_000)}
        refused = shop.seller.http.post(f"/v1/models/{shop.model['id']}/traces", files=files, data={"true_label": 0})
        assert refused.status_code == 503, refused.text
    shop.settle(may_fail=True)
    for copy in shop.copies():
        shop.seller.call("POST", "/v1/copies", json={name: copy[name] for name in ("model_id", "buyer_id")})
    shop.settle()


@on("embedded", "scaled")
def test_a_corrupt_file_is_never_served(shop):
    order = shop.order()
    digest = shop.seller.finished(f"/v1/copies/{order['id']}")["sha256"]
    whole, environment = shop.seller.download(order), shop.deployment.environment

    def store(data):
        for path in shop.deployment.folder.rglob(digest):
            path.write_bytes(data)
        if shop.deployment.is_scaled:
            access = {name.lower(): value for name, value in environment.items() if name.startswith("AWS_")}
            S3Store.from_url(environment["TAGGANT_STORAGE_URL"], **access, client_options={"allow_http": True}).put(
                digest, data
            )

    store(whole[:-1] + b"!")
    response = shop.seller.http.get(f"/v1/copies/{order['id']}/download", headers=bearing(order["token"]))
    assert response.status_code == 500 and "damaged" in response.json()["detail"]
    store(whole)
    shop.settle()


@on("embedded", "scaled", slow=["scaled"])
def test_a_damaged_secret_is_reported(shop):
    victim = shop.order(2)["id"]
    for order in shop.orders:
        shop.seller.finished(f"/v1/copies/{order['id']}")
    with shop.site.writing() as session:
        whole = session.get(StoredSecret, victim).safetensors
        session.execute(
            update(StoredSecret).filter_by(copy_id=victim).values(safetensors=whole[:-1] + bytes([whole[-1] ^ 1]))
        )
    try:
        case = shop.trace()
    finally:
        with shop.site.writing() as session:
            session.execute(update(StoredSecret).filter_by(copy_id=victim).values(safetensors=whole))
    assert case["candidates"] == 1 and victim in " ".join(case["notices"])
    shop.settle()


@on("embedded", "scaled")
def test_a_backup_of_a_busy_service_gives_the_same_rankings(shop, tmp_path, request):
    shop.order(2)
    shop.settle()
    before = shop.trace()["ranking"]
    shop.order(3)
    shop.deployment.run("backup", tmp_path / "backup")
    shop.settle()

    target = {}
    if shop.deployment.is_scaled:
        postgres, s3 = map(request.getfixturevalue, ("postgres", "s3"))
        target = {"TAGGANT_DATABASE_URL": postgres.new_database()} | s3.new_bucket()
    with running(tmp_path, target) as restored:
        restored.run("restore", tmp_path / "backup")
        shop.deployment, shop.seller, shop.site = restored, restored.seller, restored.site()
        shop.settle()
        after = {row["copy_id"]: row["p_value"] for row in shop.trace()["ranking"]}
    assert all(after[row["copy_id"]] == pytest.approx(row["p_value"], rel=1e-4) for row in before)
