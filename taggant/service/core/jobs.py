"""The jobs table, which is the truth about work: claims, leases, capped tries and the sweep."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from taggant.store.tables import Attempt, Copy, Job, Model, new_id, now

from .site import Site

Kind = Literal["fit", "build", "trace", "probe"]
SUBJECTS: dict[str, type[Model | Copy | Attempt]] = {"fit": Model, "build": Copy, "trace": Attempt, "probe": Attempt}
MOST_TRIES = 3
SWEPT_AT_ONCE = 1000
UNFINISHED = ("queued", "building")


class LeaseLost(Exception):
    """Another worker has the job now."""


@dataclass(frozen=True)
class Claim:
    job_id: str
    kind: str
    token: str


def enqueue(site: Site, session: Session, kind: Kind, subject_id: str, claimed: bool = False) -> Claim | None:
    session.add(job := Job(id=subject_id, kind=kind, tries=0, due_at=_lease_end(site)))
    if claimed:
        return _take(site, session, job)
    _announce(session)
    return None


def retry(site: Site, session: Session, job_id: str) -> None:
    """Give a failed job a fresh set of tries."""
    job = session.get_one(Job, job_id)
    job.tries = 0
    _settle(site, session, job, "queued")


def next_queued(site: Site) -> str | None:
    with site.reading() as session:
        # An investigator is waiting, and a bulk order is not.
        query = select(Job.id).filter_by(status="queued").order_by(Job.kind == "build", Job.created_at)
        return session.scalar(query.limit(1))


def claim(site: Site, job_id: str) -> Claim | None:
    """None if the job is finished or another worker has it."""
    with site.writing() as session:
        job = session.get(Job, job_id)
        return _take(site, session, job) if job and job.status == "queued" else None


def heartbeat(site: Site, held: Claim, progress: float) -> None:
    with site.writing() as session:
        mine = update(Job).filter_by(id=held.job_id, claim=held.token)
        session.execute(mine.values(progress=progress, due_at=_lease_end(site)))


def finish(site: Site, session: Session, held: Claim) -> None:
    """Call this in the transaction that stores the work, so that the work is stored exactly once."""
    _settle(site, session, _still_held(session, held), "ready")


def give_up(site: Site, held: Claim, reason: str, may_retry: bool) -> None:
    with site.writing() as session:
        _fail(site, session, _still_held(session, held), reason, may_retry)


def hand_back(site: Site, held: Claim) -> None:
    """For a worker that was told to stop, which is no fault of the job's."""
    with site.writing() as session:
        job = _still_held(session, held)
        job.tries -= 1
        _settle(site, session, job, "queued")
        job.due_at = now()


def cancel(site: Site, session: Session, job_id: str, reason: str) -> None:
    """End an unfinished job. A worker that is at it cannot store its work."""
    if (job := session.get_one(Job, job_id)).status in UNFINISHED:
        _settle(site, session, job, "failed", reason)


def is_abandoned(session: Session, job_id: str) -> bool:
    """Unfinished, with no sign of a worker."""
    job = session.get_one(Job, job_id)
    return job.status in UNFINISHED and job.due_at < now()


def sweep(site: Site) -> None:
    """Take back the jobs of dead workers, and make up for messages that the broker has lost."""
    is_overdue = Job.due_at < now()
    overdue = select(Job).where(is_overdue).order_by(Job.created_at)
    # Looking first spares every idle poll the write lock.
    with site.reading() as session:
        statuses = select(Job.status, func.count()).where(Job.status.in_(UNFINISHED), is_overdue).group_by(Job.status)
        late = dict(session.execute(statuses).all())
    if late.get("building"):
        with site.writing() as session:
            for job in session.scalars(overdue.filter_by(status="building").limit(SWEPT_AT_ONCE)).all():
                _fail(site, session, job, "its worker stopped; it may have run out of memory", may_retry=True)
    # A long queue is overdue as a whole, and its messages are still waiting.
    if site.broker and late.get("queued") and (lost := late["queued"] - site.broker.waiting_messages()) > 0:
        with site.writing() as session:
            for job in session.scalars(overdue.filter_by(status="queued").limit(min(lost, SWEPT_AT_ONCE))).all():
                _settle(site, session, job, "queued")


def state_of(site: Site, job_id: str) -> tuple[str, float]:
    with site.reading() as session:
        job = session.get_one(Job, job_id)
        return job.status, job.progress


def counts(site: Site) -> list[tuple[str, str, int]]:
    """How many jobs there are of each kind and status."""
    with site.reading() as session:
        return [*session.execute(select(Job.kind, Job.status, func.count()).group_by(Job.kind, Job.status))]


def _take(site: Site, session: Session, job: Job) -> Claim:
    job.tries += 1
    _settle(site, session, job, "building")
    job.claim = new_id()
    return Claim(job.id, job.kind, job.claim)


def _still_held(session: Session, held: Claim) -> Job:
    job = session.get_one(Job, held.job_id)
    if job.claim != held.token:
        raise LeaseLost
    return job


def _fail(site: Site, session: Session, job: Job, reason: str, may_retry: bool) -> None:
    if may_retry and job.tries < MOST_TRIES:
        _settle(site, session, job, "queued")
    else:
        _settle(site, session, job, "failed", f"after {job.tries} tries: {reason}" if may_retry else reason)


def _settle(site: Site, session: Session, job: Job, status: str, error: str | None = None) -> None:
    job.status, job.claim, job.due_at, job.progress = status, None, _lease_end(site), float(status == "ready")
    session.execute(update(SUBJECTS[job.kind]).filter_by(id=job.id).values(status=status, error=error))
    if status == "queued":
        _announce(session)


def _announce(session: Session) -> None:
    session.info["new jobs"] = session.info.get("new jobs", 0) + 1


def _lease_end(site: Site) -> datetime:
    return now() + timedelta(seconds=site.settings.lease_seconds)
