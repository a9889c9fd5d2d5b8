"""The service among the things that surround it: a failover, a long queue, a silent store, a host's variables."""

import socket
import time
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from redis import Redis as RedisClient
from sqlalchemy import make_url

from taggant.demo.local import wait_for
from taggant.errors import Unavailable
from taggant.service.core import jobs
from taggant.service.core.site import Site
from taggant.settings import Settings

from .deployments import running
from .servers import Redis


def test_sweeps_go_on_after_postgres_was_read_only(postgres, tmp_path):
    url = postgres.new_database()
    site, name = Site(Settings(database_url=url, lease_seconds=1)), make_url(url).database

    def set_read_only(state, disconnect):
        with psycopg.connect(postgres.url(), autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {state}")
            if disconnect:
                connection.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")

    with running(tmp_path, {"TAGGANT_DATABASE_URL": url}) as deployment:
        with site.writing() as session:
            jobs.enqueue(site, session, "build", "of a dead worker", claimed=True)
            set_read_only("on", disconnect=False)
        set_read_only("on", disconnect=True)
        wait_for(lambda: "read-only" in deployment.logs(), 60)
        assert deployment.seller.http.post("/v1/buyers", json={"name": "a"}).status_code == 503
        # Connections that were opened meanwhile stay read-only, as those to a demoted server do.
        set_read_only("off", disconnect=False)
        wait_for(lambda: jobs.state_of(site, "of a dead worker")[0] == "failed", 30)
        wait_for(lambda: deployment.seller.http.post("/v1/buyers", json={"name": "a"}).is_success, 10)


def test_a_long_queue_is_announced_once_and_a_lost_one_again(tmp_path):
    with Redis(tmp_path) as redis:
        site = Site(Settings(broker_url=redis.ready().url).model_copy(update={"lease_seconds": -1}))
        client = RedisClient.from_url(redis.url)

        def messages_after_sweeps():
            for _ in range(5):
                jobs.sweep(site)
            return sum(client.llen(queue) for queue in client.keys("celery*"))

        with site.writing() as session:
            for number in range(120):
                jobs.enqueue(site, session, "build", f"order {number}")
        assert messages_after_sweeps() == 120
        client.flushall()
        assert messages_after_sweeps() == 120


def test_a_missing_bucket_is_named(s3, monkeypatch):
    for name, value in (s3.new_bucket() | {"TAGGANT_STORAGE_URL": "s3://mistyped/prefix"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Unavailable, match="the bucket 'mistyped' does not exist"):
        Site().files.get("0" * 64)


def test_a_silent_store_is_given_up_on(monkeypatch):
    monkeypatch.setattr("taggant.store.storage.SILENCE", timedelta(seconds=1))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "unchecked")
        with pytest.raises(Unavailable, match="did not answer a read in time"):
            Site(Settings(storage_url="s3://bucket")).files.get("0" * 64)


def test_the_server_ignores_web_concurrency_and_spools_uploads_in_its_home(tmp_path):
    with running(tmp_path, {"WEB_CONCURRENCY": "4"}) as deployment:
        seller, descriptors = deployment.seller, Path(f"/proc/{deployment.apis[0].child.pid}/fd")
        head = "POST /v1/models HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n"
        head += f"Authorization: {seller.http.headers['authorization']}\r\n"
        head += "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        head += '--b\r\nContent-Disposition: form-data; name="weights"; filename="w"\r\n\r\n'
        with socket.create_connection(("127.0.0.1", seller.http.base_url.port)) as connection:
            connection.sendall(head.encode() + bytes(30_000_000))
            time.sleep(0.5)
            (spool,) = (link.readlink() for link in descriptors.iterdir() if link.stat().st_size > 10_000_000)
    assert spool.is_relative_to(tmp_path / "home")
