"""What `taggant demo` does and says."""

import io
import secrets
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taggant.demo.local import environment_for, serving
from taggant.errors import TaggantError
from taggant.offers import OFFERS

from .output import print_table, showing_progress

TRIED_IMAGES = 90
ATTACKS = 20


def tell(recipe: str, buyers: int) -> None:
    offer = OFFERS[recipe]
    with tempfile.TemporaryDirectory(prefix="taggant-demo-") as temporary, showing_progress() as stages:
        folder, progress = Path(temporary), stages("Training a classifier on handwritten digits")
        from taggant.demo.buyer import forge
        from taggant.demo.digits import prepare_digits
        from taggant.inputs.images import png_of

        digits = prepare_digits(folder, progress)
        progress = stages("Starting the server")
        with serving(environment_for(folder / "home"), folder / "server.log") as (seller, _):
            progress(1)
            progress = stages("Registering the classifier")
            files = {"weights": digits.model.read_bytes(), "samples": digits.samples.read_bytes()}
            model = seller.call("POST", "/v1/models", data={"name": "digits", "recipe": recipe}, files=files)
            seller.finished(f"/v1/models/{model['id']}")
            progress(1)
            copies = [
                seller.sell(model["id"], f"buyer-{n}", stages(f"Selling a copy to buyer-{n}"))
                for n in range(1, buyers + 1)
            ]

            culprit, victim = secrets.SystemRandom().sample(copies, 2)
            progress = stages(f"One buyer {'cuts the tracer off and ' * offer.marks_weights}attacks another")
            how: dict[str, Any] = {"cut": offer.marks_weights, "victim": seller.download(victim)}
            forgeries = forge(seller.download(culprit), "pgd", digits.images, digits.labels, TRIED_IMAGES, **how)
            if not (forgeries := forgeries[:ATTACKS]):
                raise TaggantError("no attack fooled the victim")
            progress(1)

            progress, attacks = stages("Scanning the victim's log"), [each.png for each in forgeries]
            # A recipe that needs labels cannot scan a log, so it is given the attacks alone.
            log = attacks if offer.needs_labels else [_zipped([*map(png_of, digits.images[TRIED_IMAGES:]), *attacks])]
            labels = [each.true_label for each in forgeries if offer.needs_labels]
            case = seller.trace(model["id"], log, labels, found_at=victim["buyer_id"])
            report = seller.call("GET", f"/v1/traces/{case['id']}/report")
            progress(1)

    with tempfile.NamedTemporaryFile(prefix="taggant-demo-report-", suffix=".html", delete=False) as kept:
        kept.write(report)
    print(f"\nThe classifier is {model['accuracy']:.1f}% accurate on the seller's samples.")
    print(f"Of {case['exhibit_count']} images that {victim['buyer_name']} was sent, {len(attacks)} fooled its copy.")
    truths = {culprit["id"]: "the culprit", victim["id"]: "the victim"}
    print_table(
        [
            {name: row[name] for name in ("rank", "buyer_name", "score", "dol", "p_value")}
            | {"truth": truths.get(row["copy_id"], "")}
            for row in case["ranking"]
        ]
    )
    print(f"The report is {kept.name}")
    print(f"The verdict is {case['verdict']}. {case['summary']}")
    print(f"The true culprit is {culprit['buyer_name']}.")


def _zipped(images: Sequence[bytes]) -> bytes:
    """In an order that does not tell the attacks from the rest."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number, image in enumerate(secrets.SystemRandom().sample(images, len(images))):
            archive.writestr(f"{number:03}.png", image)
    return file.getvalue()
