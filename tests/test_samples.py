import unicodedata
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from taggant import limits
from taggant.errors import InvalidInput, TooLarge
from taggant.inputs.classifiers import inspect
from taggant.inputs.images import png_of
from taggant.inputs.samples import read_samples
from taggant.options import Preprocessing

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
    "from a browser": {
        f"{name}/{file}": saved(np.full((8, 8, 3), index, np.uint8), kind, quality=100)
        for index, name in enumerate(CLASSES)
        for file, kind in (("a.avif", "AVIF"), ("b.jfif" if index else "download", "JPEG"))
    },
    "csv from pandas": FLAT
    | {"labels.csv": "index,filename,category\n" + "".join(f"{n},{f},{c}\n" for n, (f, c) in enumerate(ROWS))},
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
        (FOLDERS | {"cat/9.heic": b"\0\0\0\x18ftypheic"}, "cat/9.heic is not a PNG"),
        ({f"set/{split}/{name}": FOLDERS[name] for split in ("train", "val") for name in FOLDERS}, "splits train, val"),
        ({f"{split}/{name}": FOLDERS[name] for split in ("Training", "rest") for name in FOLDERS}, "Training, rest"),
        (FLAT | {"labels.csv": "file,label,split\ncat0.png,cat,train\ndog0.png,dog,test\n"}, "splits test, train"),
        (FLAT | {"a/labels.csv": "", "b/labels.csv": ""}, "a/labels.csv and b/labels.csv"),
        (FLAT | {"labels.csv": "index,file,animal\n0,cat0.png,cat\n5,dog0.png,dog\n"}, "index, file, animal"),
        ({"notes.txt": "x"}, "no images"),
    ],
)
def test_bad_samples_are_refused_with_the_cause(files, cause, tmp_path):
    with pytest.raises(InvalidInput, match=cause):
        read_samples(zipped(tmp_path, files))


def test_an_archive_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANDED_BYTES", limits.MIB)
    with pytest.raises(TooLarge, match="expand"):
        read_samples(zipped(tmp_path, FOLDERS | {"cat/9.png": bytes(limits.MIB)}))


def test_a_class_of_trains_is_no_split(tmp_path):
    files = {name.replace("eel", "train"): data for name, data in FOLDERS.items()}
    assert read_samples(zipped(tmp_path, files)).class_names(3) == ["cat", "dog", "train"]


def with_unflagged_names(tmp_path, encoding):
    """Python flags every name that is not ASCII, so the names are put in afterwards."""
    name = "Vögel".encode(encoding)
    path = zipped(tmp_path, {f"{'X' * len(name)}/0.png": picture(0), "ships/0.png": picture(1)})
    path.write_bytes(path.read_bytes().replace(b"X" * len(name), name))
    return path


def test_names_in_a_zip_are_utf8_whether_or_not_it_says_so(tmp_path):
    assert read_samples(with_unflagged_names(tmp_path, "utf-8")).class_names(2) == ["Vögel", "ships"]
    with pytest.raises(InvalidInput, match=r"gel/0\.png is not UTF-8"):
        read_samples(with_unflagged_names(tmp_path, "cp850"))


@pytest.mark.parametrize("pack", [zipped, unzipped])
@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_an_accent_is_the_same_however_it_is_stored(on_disk, typed, pack, tmp_path):
    table = unicodedata.normalize(typed, "file,label\nFähre.png,Fähren\n")
    samples = read_samples(
        pack(tmp_path, {unicodedata.normalize(on_disk, "Fähre.png"): picture(0), "labels.csv": table})
    )
    assert samples.indices([unicodedata.normalize(on_disk, name) for name in ("Vögel", "Fähren")]).tolist() == [1]


def test_wordnet_ids_are_imagenets_classes(tmp_path):
    # A tench, and the two classes that some libraries call "crane".
    ids = {"n01440764": 0, "n02012849": 134, "n03126707": 517}
    samples = read_samples(zipped(tmp_path, {f"{each}/a.png": picture(index // 3) for each, index in ids.items()}))
    short = [name.split(",")[0].removesuffix(" bird") for name in samples.class_names(1000)]
    for names in (samples.class_names(1000), short):
        assert (samples.indices(names) // 3).tolist() == samples.images[:, 0, 0, 0].tolist()


@pytest.mark.parametrize("spelling", ["{}", "class {}"])
@pytest.mark.parametrize("order", [sorted, list], ids=["as text", "as numbers"])
def test_the_model_settles_the_order_of_numbered_folders(order, spelling, inspected, tmp_path):
    names = order(spelling.format(number) for number in range(5, 15))
    files = {
        f"{names[label]}/{n}.png": png_of(inspected.images[n] / 255) for n, label in enumerate(inspected.labels[:99])
    }
    network = replace(inspected.network, stated=inspected.network.stated | {"class_names": None})
    found = inspect(network, zipped(tmp_path, files), Preprocessing())
    assert found.spec.class_names == names and found.accuracy > 90
