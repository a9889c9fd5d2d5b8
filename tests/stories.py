"""What sellers and buyers do, shared by the tests of every deployment."""

import hashlib
import io
import secrets
import zipfile
from dataclasses import dataclass

import pytest
import safetensors.torch
import torch

from taggant.demo.buyer import forge
from taggant.errors import TaggantError
from taggant.inputs.images import decode_image, png_of
from taggant.tracing import torchscript
from taggant.tracing.copies import as_pixels, predict


def unique(name):
    return f"{name}-{secrets.token_hex(3)}"


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


def register(seller, digits, **fields):
    files = {"weights": digits.model.read_bytes(), "samples": digits.samples.read_bytes()}
    model = seller.call("POST", "/v1/models", data={"name": unique("digits")} | fields, files=files)
    return seller.finished(f"/v1/models/{model['id']}")


@dataclass
class Sale:
    model: dict
    # The first is the culprit's. Each has its buyer's token.
    copies: list
    file: bytes
    forgeries: list

    def trace(self, seller, forgeries=None, **fields):
        chosen = forgeries or self.forgeries
        return seller.trace(self.model["id"], [f.png for f in chosen], [f.true_label for f in chosen], **fields)


def sell_and_attack(seller, digits, buyers=3, attack="pgd", budget=None):
    """Keys are drawn afresh, and every PGD example is strong evidence whichever is drawn."""
    model = register(seller, digits)
    copies = [seller.sell(model["id"], unique("buyer")) for _ in range(buyers)]
    file = seller.download(copies[0])
    return Sale(model, copies, file, forge(file, attack, digits.images, digits.labels, 5, budget))


def stretched(forgery):
    """Twice as far from its original, as it must be to fool anybody else."""
    image, original = (as_pixels(decode_image(each, "forgery")) for each in (forgery.png, forgery.original))
    return png_of(2 * image - original)


def weights_of(file):
    """As somebody would pass them on: with the tracer cut off, and under other names."""
    tensors = torchscript.load(file).classifier.state_dict().values()
    return safetensors.torch.save({f"t{number}": each.clone() for number, each in enumerate(tensors)})


def answers_of(file, probes):
    """The CSV of what a copy says of a zip of probes."""
    archive = zipfile.ZipFile(io.BytesIO(probes))
    images = torch.stack([decode_image(archive.read(name), name) for name in archive.namelist()])
    labels = predict(torchscript.load(file), images).argmax(1).tolist()
    return "\n".join(["file,label", *map("{},#{}".format, archive.namelist(), labels)])


def log_of(digits, forgeries, folder, clean=100):
    """Files by their names: the attacks in `folder`, and clean ones."""
    files = {f"clean/{number}.png": png_of(image) for number, image in enumerate(digits.images[-clean:])}
    return files | {f"{folder}/{number}.png": stretched(each) for number, each in enumerate(forgeries)}


def end_to_end(seller, investigator, digits):
    """The two clients may talk to different servers of one deployment."""
    sale = sell_and_attack(seller, digits, attack="hopskipjump", budget=2500)
    culprit, other = sale.copies[:2]
    assert sale.model["accuracy"] > 90
    assert hashlib.sha256(sale.file).hexdigest() == culprit["sha256"] != other["sha256"]
    assert investigator.download(culprit) == sale.file
    with pytest.raises(TaggantError, match="there is no copy"):
        seller.download(culprit | {"token": other["token"]})

    case = sale.trace(investigator)
    assert (case["verdict"], case["named"]) == ("identified", [culprit["buyer_id"]])
    assert {row["copy_id"] for row in case["ranking"]} == {copy["id"] for copy in sale.copies}
    assert seller.call("GET", f"/v1/traces/{case['id']}")["ranking"] == case["ranking"]

    late = seller.sell(sale.model["id"], unique("late"))
    forgery = sale.forgeries[0]
    clean = investigator.trace(sale.model["id"], [forgery.original], [forgery.true_label])
    assert (clean["verdict"], clean["named"]) == ("not_adversarial", [])
    assert late["id"] in {row["copy_id"] for row in clean["ranking"]}
    return sale
