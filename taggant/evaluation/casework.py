"""Cases as an investigator meets them: many weak images, an unlabelled log, and files that a model read its own way."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional
from torchvision import transforms

from taggant.inputs.exhibits import ExhibitFile
from taggant.inputs.images import to_bytes
from taggant.inputs.readings import USUAL_CROP
from taggant.tracing import Exhibit, trace
from taggant.tracing.copies import as_pixels, predict

from .attacking import correctly_classified
from .attacks import attack
from .experiments import CASEWORK, Experiments, Scenario
from .trials import among_strangers, exhibits_in, load_group
from .workspace import Workspace, roles

LOG_IMAGES = 2000
# The source comes first on every keyring here, and then the victim.
SOURCE, VICTIM = 0, 1


@dataclass(frozen=True)
class Outcome:
    evidence: str
    buyers: int
    # The attacks among the images, which come first.
    attacks: int
    identified: bool
    innocent_named: bool
    # How many of the attacks, and of the other images, are attributed to the source.
    picked_out: int
    strays: int


def harmful_exhibits(workspace: Workspace, experiments: Experiments, scenario: Scenario, source: int) -> list[Exhibit]:
    groups = scenario.groups[source :: experiments.sources]
    return [
        each for group in groups for each in exhibits_in(load_group(workspace, experiments, scenario, group), "harmful")
    ]


def try_pooling(workspace: Workspace, experiments: Experiments, scenario: Scenario, case: int) -> list[Outcome]:
    exhibits, outcomes = _share_of_case(workspace, experiments, scenario, case, CASEWORK["pooling"][0]), []
    for title, found_at in (("with found_at", VICTIM), ("without", None)):
        stated = [replace(each, found_at=found_at) for each in exhibits]
        outcomes.append(
            _traced(workspace, experiments, f"{scenario.label}, pooled, {title}", case, stated, len(stated))
        )
    return outcomes


def try_log(workspace: Workspace, experiments: Experiments, scenario: Scenario, case: int) -> list[Outcome]:
    attacks = [each.image for each in _share_of_case(workspace, experiments, scenario, case, CASEWORK["logs"][0])]
    clean = workspace.random("log", case).permutation(len(workspace.images))[: LOG_IMAGES - len(attacks)]
    log = [Exhibit(image, found_at=VICTIM) for image in (*attacks, *as_pixels(workspace.images[clean]))]
    return [
        _traced(
            workspace, experiments, f"{scenario.label}, in an unlabelled log of {len(log):,}", case, log, len(attacks)
        )
    ]


def _share_of_case(
    workspace: Workspace, experiments: Experiments, scenario: Scenario, case: int, images: int
) -> list[Exhibit]:
    """Fewer, if too many attacks failed."""
    harmful = harmful_exhibits(workspace, experiments, scenario, case % experiments.sources)
    return harmful[case // experiments.sources * images :][:images]


def _traced(
    workspace: Workspace, experiments: Experiments, evidence: str, case: int, exhibits: list[Exhibit], attacks: int
) -> Outcome:
    buyers, known = max(experiments.buyers), list(roles(case, experiments.sources, experiments.copies)[:2])
    if not exhibits:
        return Outcome(evidence, buyers, 0, False, False, 0, 0)
    keyring = among_strangers(workspace, experiments, buyers, known, workspace.random("line-up", evidence, case))
    result = trace(workspace.recipe, exhibits, keyring)
    carriers = result.scores.matches[SOURCE].carriers if SOURCE in result.named else {}
    picked = sum(position < attacks for position in carriers)
    return Outcome(
        evidence,
        buyers,
        attacks,
        SOURCE in result.named,
        bool(set(result.named) - {SOURCE}),
        picked,
        len(carriers) - picked,
    )


def try_readings(workspace: Workspace, experiments: Experiments, group: int) -> list[Outcome]:
    """One PGD image a case, of those that fool the victim as its deployment reads them."""
    source, victim = (
        workspace.recipe.build(workspace.secret(index))
        for index in roles(group, experiments.sources, experiments.copies)[:2]
    )
    chosen, random = (
        correctly_classified(workspace, [source, victim], experiments.sources, group),
        workspace.random("readings", group),
    )
    originals, labels, size = as_pixels(workspace.images[chosen]), workspace.labels[chosen], workspace.spec.size

    def attacked(model: nn.Module, images: Tensor) -> list[Image.Image]:
        return [
            Image.fromarray(to_bytes(each))
            for each in attack("pgd", model, images, labels, 0, experiments.budgets["pgd"]).images
        ]

    # The deployment's own steps come from torchvision, so that Taggant's reading is not tested against itself.
    cropping = transforms.Compose([transforms.Resize(int(min(size) / USUAL_CROP)), transforms.CenterCrop(size)])
    wide = functional.pad(originals, [size[1] // 4] * 2 + [size[0] // 16] * 2, mode="replicate")
    large = functional.interpolate(wide, scale_factor=1.5, mode="bicubic").clamp(0, 1)
    plain, cropped = attacked(source, originals), attacked(nn.Sequential(*cropping.transforms, source).eval(), large)
    forms: dict[
        str, tuple[list[Image.Image], list[Image.Image], Callable[[Image.Image, np.random.Generator], bytes]]
    ] = {
        "a rotation tag": (plain, plain, _with_rotation_tag),
        "a centre crop": (cropped, list(map(cropping, cropped)), lambda image, _: _png(image)),
        "a flat border": (plain, plain, _with_border),
    }
    outcomes = []
    for form, (images, as_read, save) in forms.items():
        answers = predict(victim, torch.stack(list(map(transforms.functional.pil_to_tensor, as_read)))).argmax(1)
        for index in (answers != labels).nonzero().flatten().tolist():
            file = ExhibitFile(1, form, io.BytesIO(save(images[index], random)).read, None, int(labels[index]))
            outcomes.append(
                _traced(workspace, experiments, f"pgd, with {form}", group, [file.decoded(workspace.spec)[0]], 1)
            )
    return outcomes


def _with_rotation_tag(image: Image.Image, random: np.random.Generator) -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = int(random.integers(2, 9))
    return _png(image, exif=exif)


def _with_border(image: Image.Image, random: np.random.Generator) -> bytes:
    widths, colour = random.integers(1, 13, 4).tolist(), random.choice([0, 128, 255], 3).tolist()
    return _png(ImageOps.expand(image, tuple(widths), tuple(colour)))


def _png(image: Image.Image, **options: object) -> bytes:
    image.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()
