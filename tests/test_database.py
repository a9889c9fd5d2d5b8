from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from taggant.service.core import jobs, journal
from taggant.service.core.access import CONFIGURED_ADMIN
from taggant.service.core.site import Site
from taggant.service.selling import buyers
from taggant.settings import Settings
from taggant.store.database import REVISION, alembic_config
from taggant.store.tables import Base


@pytest.fixture(params=["sqlite", "postgres"])
def settings(request):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    return Settings(database_url=url)


def test_migrations_have_not_drifted_from_the_tables(settings):
    with Site(settings).database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        assert ScriptDirectory.from_config(alembic_config(connection)).get_current_head() == REVISION


def test_writers_that_start_together_keep_one_journal(settings):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: buyers.add_buyers(Site(settings), CONFIGURED_ADMIN, [f"buyer {n}"]), range(8)))
    assert journal.list_entries(Site(settings)).total == 8
    assert journal.journal_faults(Site(settings)) == []


def test_a_job_is_claimed_once_and_a_stale_claim_cannot_finish(settings):
    site = Site(settings.model_copy(update={"lease_seconds": -1}))
    with site.writing() as session:
        jobs.enqueue(site, session, "build", "job")
    with ThreadPoolExecutor(8) as pool:
        (stale,) = filter(None, pool.map(lambda _: jobs.claim(site, "job"), range(8)))
    for _ in range(jobs.MOST_TRIES - 1):
        jobs.sweep(site)
        assert jobs.claim(site, "job")
        with pytest.raises(jobs.LeaseLost), site.writing() as session:
            jobs.finish(site, session, stale)
    jobs.sweep(site)
    assert jobs.state_of(site, "job")[0] == "failed"


def test_an_idle_sweep_does_not_wait_for_a_writer(settings):
    site = Site(settings)
    with ThreadPoolExecutor(1) as pool, site.writing() as session:
        jobs.enqueue(site, session, "build", "job")
        pool.submit(jobs.sweep, site).result(timeout=20)
    assert jobs.state_of(site, "job")[0] == "queued"
