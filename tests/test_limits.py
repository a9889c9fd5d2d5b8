"""Input past a limit is refused by a server that has little memory to spare."""

import io
import resource
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from taggant import limits

from .pictures import png_chunks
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
