import secrets
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    ForeignKey,
    Index,
    MetaData,
    String,
    TypeDecorator,
    UniqueConstraint,
    select,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from taggant.offers import OFFERS, Offer
from taggant.options import TORCHSCRIPT, ClassifierSpec


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return secrets.token_hex(12)


class UtcTime(TypeDecorator[datetime]):
    """SQLite forgets time zones, so both databases hold plain UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


Id = Annotated[str, mapped_column(String(24), primary_key=True, default=new_id)]
Created = Annotated[datetime, mapped_column(default=now)]
# The SHA-256 of a file in storage. `referenced_files` finds them by this mark.
File = Annotated[str, mapped_column(String(64), info={"file": True})]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        datetime: UtcTime,
        dict[str, Any]: JSON,
        list[str]: JSON,
        list[int]: JSON,
        dict[str, str]: JSON,
        dict[str, dict[str, float]]: JSON,
        dict[str, list[list[int]]]: JSON,
    }


class Model(Base):
    __tablename__ = "models"

    id: Mapped[Id]
    name: Mapped[str]
    # The name without its letter case or anything invisible.
    name_key: Mapped[str] = mapped_column(unique=True)
    # The versions of one product share the id of the first, and are traced together.
    line_id: Mapped[str] = mapped_column(String(24), index=True)
    version: Mapped[int] = mapped_column(default=1)
    retired: Mapped[bool] = mapped_column(default=False)
    # What a buyer gets beside TorchScript, and the text files that go with its weights.
    formats: Mapped[list[str]] = mapped_column(default=list)
    companions: Mapped[dict[str, str]] = mapped_column(default=dict)
    status: Mapped[str]
    error: Mapped[str | None]
    spec: Mapped[dict[str, Any]]
    recipe: Mapped[str]
    alpha: Mapped[float | None]
    accuracy_budget: Mapped[float]
    level: Mapped[float]
    accuracy: Mapped[float]
    expected_cost: Mapped[float | None]
    # For clean, noisy and JPEG samples: the points that the average copy loses, and the margin of that estimate.
    costs: Mapped[dict[str, dict[str, float]]] = mapped_column(default=dict)
    sample_count: Mapped[int]
    seconds_an_image: Mapped[float]
    notices: Mapped[list[str]]
    network_file: Mapped[File]
    samples_file: Mapped[File]
    recipe_file: Mapped[File | None]
    created_at: Mapped[Created]

    @property
    def offer(self) -> Offer:
        return OFFERS[self.recipe]

    @property
    def classifier_spec(self) -> ClassifierSpec:
        return ClassifierSpec(**self.spec)


class Buyer(Base):
    __tablename__ = "buyers"

    id: Mapped[Id]
    name: Mapped[str]
    name_key: Mapped[str] = mapped_column(unique=True)
    # What a shop or a CRM calls this buyer.
    external_id: Mapped[str | None] = mapped_column(index=True, unique=True)
    added_by: Mapped[str | None]
    suspended: Mapped[bool] = mapped_column(default=False)
    retired: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Created]


class Token(Base):
    __tablename__ = "tokens"

    id: Mapped[Id]
    name: Mapped[str]
    role: Mapped[str]
    buyer_id: Mapped[str | None] = mapped_column(ForeignKey("buyers.id"), index=True)
    digest: Mapped[str] = mapped_column(String(64), unique=True)
    revoked: Mapped[bool] = mapped_column(default=False)
    expires_at: Mapped[datetime | None]
    last_used_at: Mapped[datetime | None]
    created_at: Mapped[Created]


class SignIn(Base):
    """A console session. It lasts no longer than the token that began it."""

    __tablename__ = "sign_ins"

    digest: Mapped[str] = mapped_column(String(64), primary_key=True)
    token_digest: Mapped[str] = mapped_column(String(64))
    expires_at: Mapped[datetime]


class SigningKey(Base):
    __tablename__ = "signing_keys"

    id: Mapped[Id]
    private_bytes: Mapped[bytes]
    # Oldest first: each earlier key's signed word for the next.
    successions: Mapped[list[str]] = mapped_column(default=list)


class Job(Base):
    __tablename__ = "jobs"

    # That of the model, copy or attempt that the job works on.
    id: Mapped[Id]
    kind: Mapped[str]
    status: Mapped[str] = mapped_column(default="queued")
    tries: Mapped[int] = mapped_column(default=0)
    # Changes with every claim, so that a worker that lost its lease cannot finish.
    claim: Mapped[str | None]
    progress: Mapped[float] = mapped_column(default=0)
    # While running, the end of the lease. While queued, when a worker should have taken it.
    due_at: Mapped[datetime]
    created_at: Mapped[Created]

    __table_args__ = (Index(None, "status", "created_at"),)


class Copy(Base):
    __tablename__ = "copies"

    id: Mapped[Id]
    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"))
    buyer_id: Mapped[str] = mapped_column(ForeignKey("buyers.id"), index=True)
    # From 1. A buyer whose file was stolen gets another issue, and all of them stay in traces.
    issue: Mapped[int] = mapped_column(default=1)
    replaced_at: Mapped[datetime | None]
    status: Mapped[str] = mapped_column(default="queued")
    error: Mapped[str | None]
    # Of its TorchScript file.
    sha256: Mapped[File | None]
    size: Mapped[int | None] = mapped_column(BigInteger)
    accuracy: Mapped[float | None]
    accuracy_cost: Mapped[float | None]
    costs: Mapped[dict[str, dict[str, float]]] = mapped_column(default=dict)
    manifest: Mapped[str | None]
    # When a whole file had first been sent, and for each format the spans of bytes sent toward the next whole one.
    first_downloaded_at: Mapped[datetime | None]
    sent_spans: Mapped[dict[str, list[list[int]]]] = mapped_column(default=dict)
    # A backup cannot know what was downloaded after it was made.
    downloads_unknown: Mapped[bool] = mapped_column(default=False)
    # Keys that were drawn for it and failed their checks. P-values pay for them.
    rejected_keys: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[Created]

    model: Mapped[Model] = relationship()
    buyer: Mapped[Buyer] = relationship(lazy="joined", innerjoin=True)
    extra_files: Mapped[list["ExtraFile"]] = relationship(lazy="selectin", order_by="ExtraFile.format")

    __table_args__ = (UniqueConstraint("model_id", "buyer_id", "issue"), Index(None, "model_id", "status"))

    @property
    def files(self) -> dict[str, dict[str, Any]]:
        """The `sha256` and `size` of each format, once it is built."""
        held: list[tuple[str, Copy | ExtraFile]] = [
            (TORCHSCRIPT, self),
            *((each.format, each) for each in self.extra_files),
        ]
        return {name: {"sha256": each.sha256, "size": each.size} for name, each in held if each.sha256}


class ExtraFile(Base):
    """A copy in another format than TorchScript. It carries the same secret."""

    __tablename__ = "extra_files"

    copy_id: Mapped[str] = mapped_column(ForeignKey("copies.id"), primary_key=True)
    format: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[File]
    size: Mapped[int] = mapped_column(BigInteger)


class StoredSecret(Base):
    """A buyer's secret. It is in the database so that it and its copy's readiness are one commit."""

    __tablename__ = "secrets"

    copy_id: Mapped[str] = mapped_column(ForeignKey("copies.id"), primary_key=True)
    sha256: Mapped[str] = mapped_column(String(64))
    safetensors: Mapped[bytes]


class Case(Base):
    __tablename__ = "cases"

    id: Mapped[Id]
    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"), index=True)
    title: Mapped[str]
    opened_by: Mapped[str]
    closed: Mapped[bool] = mapped_column(default=False)
    # What its exhibits are: suspect "images", a leaked model's "file", or sheets of answers to "probes".
    kind: Mapped[str] = mapped_column(default="images")
    probe_count: Mapped[int] = mapped_column(default=0)
    is_uncropped: Mapped[bool] = mapped_column(default=False)
    # A zip, which the first attempt makes.
    probes_file: Mapped[File | None]
    created_at: Mapped[Created]

    model: Mapped[Model] = relationship()
    notes: Mapped[list["Note"]] = relationship(order_by="Note.created_at")
    attempts: Mapped[list["Attempt"]] = relationship(order_by="Attempt.number", back_populates="case")


class Note(Base):
    __tablename__ = "notes"

    id: Mapped[Id]
    case_id: Mapped[str] = mapped_column(ForeignKey("cases.id"), index=True)
    written_by: Mapped[str]
    text: Mapped[str]
    created_at: Mapped[Created]


class StoredExhibit(Base):
    """What was said of one file, from one attempt until another. A correction is a new row of the same number."""

    __tablename__ = "exhibits"

    case_id: Mapped[str] = mapped_column(ForeignKey("cases.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    since: Mapped[int] = mapped_column(primary_key=True)
    # The first attempt that it is no part of.
    until: Mapped[int | None]
    file_name: Mapped[str]
    sha256: Mapped[str] = mapped_column(String(64))
    # The file that arrived: the image itself, or a zip that has it at this place.
    file: Mapped[File]
    member: Mapped[int | None]
    original_sha256: Mapped[File | None]
    true_label: Mapped[int | None]
    attacked_label: Mapped[int | None]
    # A buyer's id.
    found_at: Mapped[str | None] = mapped_column(String(24))
    box: Mapped[list[int] | None]
    resized: Mapped[bool] = mapped_column(default=False)


class Attempt(Base):
    """One attempt to trace a case. It never changes once it is ready."""

    __tablename__ = "attempts"

    id: Mapped[Id]
    case_id: Mapped[str] = mapped_column(ForeignKey("cases.id"))
    # Within its case, from 1.
    number: Mapped[int]
    exhibit_count: Mapped[int]
    victim_ids: Mapped[list[str]]
    asked_by: Mapped[str]
    # Asked by a role that must not learn anybody's key.
    is_guarded: Mapped[bool] = mapped_column(default=False)
    # How its evidence differs from the attempt before, in words.
    changes: Mapped[list[str]] = mapped_column(default=list)
    status: Mapped[str] = mapped_column(default="queued")
    error: Mapped[str | None]
    verdict: Mapped[str | None]
    # Copies' ids.
    named: Mapped[list[str]] = mapped_column(default=list)
    never_downloaded: Mapped[list[str]] = mapped_column(default=list)
    # Named, though no whole download is on record.
    unconfirmed: Mapped[list[str]] = mapped_column(default=list)
    damaged: Mapped[list[str]] = mapped_column(default=list)
    candidates: Mapped[int] = mapped_column(default=0)
    scores_file: Mapped[File | None]
    details_file: Mapped[File | None]
    # What each version remembers of it, and its place in the order in which all attempts became ready.
    question_file: Mapped[File | None]
    turn: Mapped[int | None] = mapped_column(index=True)
    # Which version of the recipe's scoring gave the figures.
    scoring: Mapped[int | None]
    versions: Mapped[dict[str, Any]] = mapped_column(default=dict)
    created_at: Mapped[Created]

    case: Mapped[Case] = relationship(back_populates="attempts")

    __table_args__ = (UniqueConstraint("case_id", "number"),)


class JournalEntry(Base):
    __tablename__ = "journal"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    subject_id: Mapped[str] = mapped_column(index=True)
    # JSON, kept as the very text that was hashed.
    content: Mapped[str]
    hash: Mapped[str] = mapped_column(String(64))


def referenced_files(session: Session) -> set[str]:
    columns = [column for table in Base.metadata.sorted_tables for column in table.columns if column.info.get("file")]
    return {digest for column in columns for digest in session.scalars(select(column).distinct()) if digest}


def has_business(session: Session) -> bool:
    return any(session.scalar(select(table.id).limit(1)) for table in (Model, Buyer))
