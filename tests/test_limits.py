"""Input past a limit is refused by a server that has little memory to spare."""

import io
import re
import resource
import struct
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from taggant import limits

from .pictures import png_chunks, saved
from .stories import unique

SPARE_BYTES = 512 * limits.MIB


@pytest.fixture
def capped(embedded, case):
    pid = embedded.apis[0].child.pid
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    used = int(status["VmData"].split()[0]) * 1024
    before = resource.prlimit(pid, resource.RLIMIT_DATA, (used + SPARE_BYTES, resource.RLIM_INFINITY))
    yield embedded.seller
    resource.prlimit(pid, resource.RLIMIT_DATA, before)


def blank_png(side):
    squeezer = zlib.compressobj(1)
    rows = b"".join(squeezer.compress(bytes(1 + side // 8)) for _ in range(side)) + squeezer.flush()
    return png_chunks(struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0), rows)


def archive_of(files, stated_size=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
            archive.getinfo(name).file_size = stated_size or len(data)
    return buffer.getvalue()


def lying_npz():
    header, labels = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (10**8, 32, 32, 3)})
    np.save(labels, np.zeros(5))
    return archive_of({"images.npy": header.getvalue(), "labels.npy": labels.getvalue()})


@pytest.mark.parametrize(
    "image", [lambda: blank_png(30_000), lambda: bytes(limits.IMAGE_BYTES + 1)], ids=["pixels", "bytes"]
)
def test_too_large_an_image(image, capped, sale):
    response = capped.http.post(
        f"/v1/models/{sale.model['id']}/traces", files={"image": image()}, data={"true_label": 0}
    )
    assert response.status_code == 413


@pytest.mark.parametrize(
    ("samples", "status"),
    [
        (lambda: archive_of({f"{n}/a.png": b"" for n in range(3)}, stated_size=2**31 - 1), 413),
        (lambda: archive_of({f"{n}/a.png": blank_png(30_000) for n in range(2)}), 413),
        (lying_npz, 422),
    ],
    ids=["expansion", "pixels", "array header"],
)
def test_too_large_samples(samples, status, capped, digits):
    files = {"weights": digits.model.read_bytes(), "samples": samples()}
    assert capped.http.post("/v1/models", files=files, data={"name": unique("large")}).status_code == status


def frames(form):
    if form == "zip":
        frame = saved(np.zeros((1080, 1920, 3), np.uint8))
        return archive_of({f"{n % 2}/{n}.png": frame for n in range(200)})
    np.savez_compressed(file := io.BytesIO(), images=np.zeros((120, 1080, 1920, 3), np.uint8), labels=range(120))
    return file.getvalue()


@pytest.mark.parametrize("form", ["zip", "npz"])
def test_samples_too_large_for_any_model_are_refused_at_once(form, capped, digits):
    without_size = safetensors.numpy.save(safetensors.numpy.load_file(digits.model))
    files, fields = {"weights": without_size, "samples": frames(form)}, {"name": "x", "architecture": "small"}
    assert "give the model's input size" in capped.http.post("/v1/models", files=files, data=fields).text


def test_large_samples_are_shrunk_as_they_are_read(capped, digits):
    files = {"weights": digits.model.read_bytes(), "samples": frames("zip")}
    assert capped.call("POST", "/v1/models", files=files, data={"name": unique("wide")})["sample_count"] == 200


@pytest.mark.slow
def test_many_exports_of_a_large_exhibit_keep_to_the_bound_of_traces(embedded, sale):
    seller, process = embedded.seller, Path(f"/proc/{embedded.apis[0].child.pid}")
    case = seller.trace(sale.model["id"], [saved(np.zeros((5000, 5000, 3), np.uint8))], [0])

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * 1024

    (process / "clear_refs").write_text("5")
    before, calls = peak(), [("GET", f"/v1/traces/{case['id']}/report"), ("POST", f"/v1/traces/{case['id']}/bundle")]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda call: seller.call(*call), calls * 5))
    assert peak() - before < 1024 * limits.MIB
