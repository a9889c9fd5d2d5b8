"""Every tensor in a model file that was found somewhere. Such a file may be hostile, so none of its code is run."""

import io
import json
import pickle
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from taggant.errors import InvalidInput, blaming_input

from .archives import members_of, open_archive
from .weights import Inert, is_onnx, is_safetensors, read_weights

# By the name of its storage in a pickle, and by its number in a .pt2. Other types hold no weights.
TYPES = {
    torch.float32: ("FloatStorage", 7),
    torch.float64: ("DoubleStorage", 8),
    torch.float16: ("HalfStorage", 6),
    torch.bfloat16: ("BFloat16Storage", 13),
    torch.int8: ("CharStorage", "QInt8Storage", 2),
    torch.uint8: ("ByteStorage", "QUInt8Storage", 1),
}
TYPE_CALLED = {name: dtype for dtype, names in TYPES.items() for name in names}


def tensors_in(file: bytes, name: str, allow_programs: bool = True) -> list[Tensor]:
    with blaming_input(f"{name} cannot be read"):
        if is_safetensors(file):
            tensors = list(safetensors.torch.load(file).values())
        elif is_onnx(file):
            tensors = list(_in_onnx(file, name))
        elif not allow_programs:
            raise InvalidInput(
                f"{name} must be safetensors or ONNX; other model files are taken only by the command line, "
                "on the machine that holds the records"
            )
        # A bare pickle, as torch wrote before it used zips.
        elif file[:1] == pickle.PROTO:
            tensors = list(read_weights(file, allow_pickle=True)[0].values())
        else:
            tensors = _in_archive(file, name)
    if not any(each.dim() > 1 for each in tensors):
        raise InvalidInput(f"{name} holds no weights; if it is a zip of a model's folder, give the weights' own file")
    return tensors


def _in_onnx(file: bytes, name: str) -> Iterator[Tensor]:
    import onnx

    graph = onnx.load_model_from_string(file).graph
    for tensor in (*graph.initializer, *(each.t for node in graph.node for each in node.attribute)):
        # The library would read whichever path the file names.
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InvalidInput(f"{name} keeps its weights in another file; save it as one ONNX file")
        if len(tensor.dims) > 1:
            yield torch.from_numpy(onnx.numpy_helper.to_array(tensor).astype("float32"))


def _in_archive(file: bytes, name: str) -> list[Tensor]:
    refusal = f"{name} is not TorchScript, .pt2, ONNX, safetensors, .npz or a PyTorch checkpoint"
    with open_archive(io.BytesIO(file), refusal) as archive:
        gatherer = _Gatherer(archive)
        for path in members_of(archive):
            if path.name in ("data.pkl", "constants.pkl"):
                gatherer.read_pickle(str(path))
            elif path.name.endswith(("_weights_config.json", "_constants_config.json")):
                gatherer.read_listing(str(path))
            elif path.suffix == ".npy" and (array := np.load(archive.open(str(path)))).ndim > 1:
                gatherer.tensors.append(torch.from_numpy(array.astype("float32")))
        return gatherer.tensors


class _Gatherer:
    """The archives of torch keep numbers as plain bytes, and say elsewhere how to view them."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._read = cache(lambda path: bytearray(archive.read(path)))
        self.tensors: list[Tensor] = []

    def view(self, storage: tuple[Any, str], offset: int, size: Sequence[int], stride: Sequence[int], *_: Any) -> Inert:
        if (dtype := TYPE_CALLED.get(storage[0])) and len(size) > 1 and all(size):
            self.tensors.append(torch.frombuffer(self._read(storage[1]), dtype=dtype).as_strided(size, stride, offset))
        return Inert()

    def read_pickle(self, path: str) -> None:
        view = self.view

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if name in ("_rebuild_tensor_v2", "_rebuild_qtensor"):
                    return view
                return name if module == "torch" and name.endswith("Storage") else Inert

            def persistent_load(self, stored: Any) -> tuple[Any, str]:
                return stored[1], f"{path.removesuffix('.pkl')}/{stored[2]}"

        Unpickler(io.BytesIO(self._read(path))).load()

    def read_listing(self, path: str) -> None:
        listing = json.loads(self._read(path), object_hook=lambda fields: fields.get("as_int", fields))
        for entry in listing["config"].values():
            if not entry["use_pickle"]:
                form, place = entry["tensor_meta"], f"{path.rpartition('/')[0]}/{entry['path_name']}"
                self.view((form["dtype"], place), form["storage_offset"], form["sizes"], form["strides"])
