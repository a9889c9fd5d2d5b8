"""What `taggant demo` does and says."""

import secrets
import tempfile
from pathlib import Path

from taggant.demo.local import environment_for, serving
from taggant.errors import TaggantError

from .output import print_table, showing_progress

ATTACKED_IMAGES = 3


def tell(recipe: str, buyers: int) -> None:
    with tempfile.TemporaryDirectory(prefix="taggant-demo-") as temporary, showing_progress() as stages:
        folder, progress = Path(temporary), stages("Training a classifier on handwritten digits")
        from taggant.demo.buyer import forge
        from taggant.demo.digits import NAMES, prepare_digits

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

            culprit, progress = (
                secrets.choice(copies),
                stages("One buyer downloads its copy and runs HopSkipJump"),
            )
            forgeries = forge(seller.download(culprit), "hopskipjump", digits.images, digits.labels, ATTACKED_IMAGES)
            if not forgeries:
                raise TaggantError("no attack survived being saved as a PNG")
            progress(1)
            progress, forgery = stages("Tracing the saved PNG"), forgeries[0]
            case = seller.trace(model["id"], [forgery.png], [forgery.true_label])
            pooled = seller.trace(
                model["id"], [each.png for each in forgeries], [each.true_label for each in forgeries]
            )
            progress(1)

    print(f"\nThe classifier is {model['accuracy']:.1f}% accurate on the seller's samples.")
    was, became = NAMES[forgery.true_label], NAMES[forgery.attacked_label]
    print(f"An image of '{was}' was changed until the attacker's copy called it '{became}'.")
    print_table(
        [
            {name: row[name] for name in ("rank", "buyer_name", "score", "dol", "p_value")}
            | {"truth": "the culprit" if row["copy_id"] == culprit["id"] else ""}
            for row in case["ranking"]
        ]
    )
    print(f"From that image: {case['verdict']}. {case['summary']}")
    print(f"From {len(forgeries)} images: {pooled['verdict']}. {pooled['summary']}")
    print(f"The true culprit is {culprit['buyer_name']}.")
