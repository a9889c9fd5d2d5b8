"""What interrupted work leaves behind."""

import os
import signal
import subprocess
import time

import pytest
from sqlalchemy import update

from taggant.demo.local import COMMAND, wait_for
from taggant.errors import Conflict
from taggant.inputs.images import png_of
from taggant.service.core import jobs
from taggant.service.core.site import Site
from taggant.service.running import work
from taggant.store.tables import Job, now

from .deployments import running

TWO_HOURS = 7200


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_an_interrupted_registration_gives_up_its_name(blow, taggant, digits):
    add, site = ["models", "add", "m", "--file", digits.model, "--samples", digits.samples], Site()
    lease = {"TAGGANT_LEASE_SECONDS": "600" if blow == signal.SIGINT else "1"}
    # A shell that runs the tests in the background has told its children to ignore Ctrl-C.
    heed = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*COMMAND, *add], env=os.environ | lease, **heed) as first:
        wait_for(lambda: ("fit", "building", 1) in jobs.counts(site), 120, 0.01)
        first.send_signal(blow)
    time.sleep(1.2 * (blow == signal.SIGKILL))
    assert taggant(*add, "--recipe", "paper", "--json")["status"] == "ready"
    assert sorted(model["status"] for model in taggant("models", "list", "--json")["items"]) == ["failed", "ready"]


def test_interrupted_orders_and_traces_are_finished_by_the_next_command(taggant, digits, tmp_path, monkeypatch):
    def interrupt(*_, **options):
        raise KeyboardInterrupt

    taggant("models", "add", "m", "--file", digits.model, "--samples", digits.samples)
    taggant("buyers", "add", "acme")
    with monkeypatch.context() as patch:
        patch.setitem(work.HANDLERS, "build", interrupt)
        taggant("issue", "m", "acme", status=130)
    assert taggant("copies", "list", "--json")["items"][0]["status"] == "queued"
    taggant("issue", "m", "acme")
    (tmp_path / "image").write_bytes(png_of(digits.images[0]))
    with monkeypatch.context() as patch:
        patch.setattr("taggant.tracing.trace", interrupt)
        taggant("trace", "m", tmp_path / "image", "--true-label", 0, status=130)
    (case,) = taggant("cases", "list", "--json")["items"]
    assert taggant("cases", "show", case["id"], "--json")["status"] == "ready"


def test_a_registration_that_is_under_way_keeps_its_name(taggant, digits):
    add = ["models", "add", "m", "--file", digits.model, "--samples", digits.samples, "--recipe", "paper"]
    job_id = taggant(*add, "--json")["id"]
    with (site := Site()).writing() as session:
        jobs.retry(site, session, job_id)
    with pytest.raises(Conflict, match="is being registered"):
        taggant(*add)
    with site.writing() as session:
        session.execute(update(Job).values(due_at=now()))
    taggant(*add)


def age(folder):
    for path in folder.rglob("*"):
        os.utime(path, (time.time() - TWO_HOURS,) * 2)


def abandon(site, data):
    with pytest.raises(ZeroDivisionError), site.storing(data):
        raise ZeroDivisionError


def test_a_server_removes_old_partial_files_and_no_fresh_one(home, tmp_path):
    stale = [home / ".partial-a", home / "files/ab/.partial-b", home / "scratch/.partial-c/taggant.db"]
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    age(home)
    (home / "files/ab/.partial-fresh").touch()
    with running(tmp_path):
        wait_for(lambda: not any(path.exists() for path in stale), 10)
    assert (home / "files/ab/.partial-fresh").exists()


@pytest.mark.parametrize("storage", ["folder", "s3"])
def test_tidying_removes_abandoned_files_and_others_only_when_told(
    storage, request, taggant, digits, home, monkeypatch
):
    for name, value in (request.getfixturevalue("s3").new_bucket() if storage == "s3" else {}).items():
        monkeypatch.setenv(name, value)
    site = Site()
    unknown = site.files.put(b"of a record that this database has lost")
    with pytest.raises(Conflict, match="may not be the one"):
        taggant("tidy", "--unknown")
    taggant("models", "add", "m", "--file", digits.model, "--samples", digits.samples, "--recipe", "paper")
    in_use = site.files.digests() - {unknown}
    for data in (b"abandoned", site.files.get(min(in_use))):
        abandon(site, data)
    assert "0 unused" in taggant("tidy", "--unknown")

    monkeypatch.setattr("taggant.service.running.tidying.GRACE_SECONDS", -5)
    assert "1 unused files.\nNo record refers to 1 more" in taggant("tidy")
    assert site.files.digests() == in_use | {unknown}
    taggant("tidy", "--unknown")
    assert site.files.digests() == in_use and not list((home / "scratch").iterdir())
