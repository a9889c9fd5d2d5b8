"""The job that makes one buyer's copy."""

from dataclasses import asdict
from functools import cache

import safetensors.torch

from taggant.progress import Progress
from taggant.record.bundle import MANIFEST_FORMAT
from taggant.record.signing import canonical, sha256, sign
from taggant.store.tables import Copy, ExtraFile, Model, StoredSecret, now
from taggant.tracing import release_copy

from ..core import jobs, journal
from ..core.site import Site
from .formats import checked_file
from .loaded import recipe_of, samples_of


def build_copy(site: Site, held: jobs.Claim, progress: Progress) -> None:
    with site.reading() as session:
        model = session.get_one(Copy, held.job_id).model

    def count_rejection() -> None:
        with site.writing() as session:
            session.get_one(Copy, held.job_id).rejected_keys += 1

    recipe, (images, labels) = recipe_of(site, model), samples_of(site, model)
    release = release_copy(recipe, images, labels, None, progress, count_rejection)
    built = cache(lambda: recipe.build(release.secret))
    extras = {name: checked_file(site, model, built(), name, images) for name in model.formats}
    secret = safetensors.torch.save(release.secret)
    key = journal.signing_key(site).private_bytes
    with site.storing(release.file, *extras.values()) as (session, (file_digest, *extra_digests)):
        jobs.finish(site, session, held)
        copy = session.get_one(Copy, held.job_id)
        session.add(StoredSecret(copy_id=copy.id, sha256=sha256(secret), safetensors=secret))
        copy.sha256, copy.size = file_digest, len(release.file)
        copy.extra_files = [
            ExtraFile(format=name, sha256=digest, size=len(file))
            for (name, file), digest in zip(extras.items(), extra_digests, strict=True)
        ]
        copy.accuracy, copy.accuracy_cost = release.accuracy, release.accuracy_cost
        copy.costs = {name: asdict(cost) for name, cost in release.costs.items()}
        promised = commitments(model, sha256(secret))
        journal.record(session, "worker", "copy built", copy.id, file=file_digest, commitments=promised)
        manifest = {
            "format": MANIFEST_FORMAT,
            "copy_id": copy.id,
            "buyer_id": copy.buyer_id,
            "buyer_name": copy.buyer.name,
            "model_id": model.id,
            "model_name": model.name,
            "version": model.version,
            "issue": copy.issue,
            "preprocessing": model.classifier_spec.steps,
            "input_size": model.spec["size"],
            "class_names": model.spec["class_names"],
            "level": model.level,
            "file_sha256": file_digest,
            "files": copy.files,
            "commitments": promised,
            "journal_head": journal.head(session),
            "issued_at": now().isoformat(),
        }
        copy.manifest = sign(key, manifest)


def commitments(model: Model, secret_digest: str) -> dict[str, str | None]:
    """Hashes of everything that a score depends on, apart from the evidence."""
    return {
        "secret": secret_digest,
        "network": model.network_file,
        "preprocessing": sha256(canonical(model.spec)),
        "recipe": model.recipe_file,
    }
