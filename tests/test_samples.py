import zipfile

import numpy as np
import pytest

from taggant import limits
from taggant.errors import InvalidInput, TooLarge
from taggant.inputs.samples import read_samples

from .pictures import saved

CLASSES = ["cat", "dog", "eel"]


def picture(index, side=8):
    """Its brightness says its class."""
    return saved(np.full((side, side, 3), index, np.uint8))


def zipped(tmp_path, files):
    with zipfile.ZipFile(tmp_path / "samples.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return tmp_path / "samples.zip"


def unzipped(tmp_path, files):
    zipfile.ZipFile(zipped(tmp_path, files)).extractall(tmp_path / "samples")
    return tmp_path / "samples"


FOLDERS = {f"{name}/{n}.png": picture(index) for index, name in enumerate(CLASSES) for n in range(2)}
FLAT = {f"{name}{n}.png": picture(index) for index, name in enumerate(CLASSES) for n in range(2)}
ROWS = [(file, file[:3]) for file in FLAT]
LAYOUTS = {
    "folders": FOLDERS,
    "wrapped": {f"data/val/{name}": data for name, data in FOLDERS.items()},
    "from a Mac": FOLDERS | {"__MACOSX/cat/._0.png": b"x", "cat/.DS_Store": b"x", "dog/._1.png": b"x"},
    "strays": FOLDERS | {"README.txt": b"x", "logo.png": picture(9), "cat/Thumbs.db": b"x"},
    "mixed sizes": FOLDERS | {"dog/1.png": picture(1, 21)},
    "capitals": {name.replace("png", "PNG"): data for name, data in FOLDERS.items()},
    "csv": FLAT | {"labels.csv": "file,label\n" + "".join(f"{f},{c}\n" for f, c in ROWS)},
    "csv from Excel": FLAT
    | {"Book1.CSV": "\ufeffMy labels;\r\n;\r\nLABEL;File\r\n" + "".join(f"{c};{f.upper()}\r\n;\r\n" for f, c in ROWS)},
}


@pytest.mark.parametrize("pack", [zipped, unzipped])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_samples_as_people_make_them(layout, pack, tmp_path):
    samples = read_samples(pack(tmp_path, LAYOUTS[layout]), (8, 8))
    assert samples.class_names(3) == CLASSES
    assert samples.indices(CLASSES).tolist() == samples.images[:, 0, 0, 0].tolist()
    assert len(samples.images) == 6


@pytest.mark.parametrize("present", [range(43), [0, 2, 10, 42]])
def test_numbered_folders_are_not_sorted_as_text(present, tmp_path):
    samples = read_samples(zipped(tmp_path, {f"{index}/a.png": picture(index) for index in present}))
    assert samples.indices(samples.class_names(43)).tolist() == samples.images[:, 0, 0, 0].tolist()


def test_some_of_the_named_classes_need_the_models_own_names(tmp_path):
    samples = read_samples(zipped(tmp_path, FOLDERS))
    with pytest.raises(InvalidInput, match="give its class names"):
        samples.class_names(4)
    assert samples.indices(["ant", *CLASSES]).tolist() == (samples.images[:, 0, 0, 0] + 1).tolist()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (FOLDERS | {"../cat/9.png": picture(0)}, "leaves its folder"),
        (FOLDERS | {"/cat/9.png": picture(0)}, "leaves its folder"),
        (FOLDERS | {"cat/0.png": picture(0)[:45]}, "cat/0.png"),
        (FOLDERS | {"dog/1.png": picture(1, 21)}, "differ in size"),
        (FLAT, "a folder for each class"),
        (FLAT | {"labels.csv": "file,label\ncat0.png,cat\ngone.png,dog\n"}, "line 3: gone.png is not among"),
        (FLAT | {"labels.csv": "file,label\ncat0.png,cat\ncat0.png,dog\n"}, "line 3: cat0.png already has"),
        ({"notes.txt": "x"}, "no images"),
    ],
)
def test_bad_samples_are_refused_with_the_cause(files, cause, tmp_path):
    with pytest.raises(InvalidInput, match=cause):
        read_samples(zipped(tmp_path, files))


def test_an_archive_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_BYTES", limits.MIB)
    with pytest.raises(TooLarge, match="expand"):
        read_samples(zipped(tmp_path, FOLDERS | {"cat/9.png": bytes(limits.MIB)}))
