"""What a GPU does differently, done on a CPU."""

import io
import json
import zipfile

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def to_10_bits(values):
    return ((values.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class RoundedConvolutions(TorchDispatchMode):
    """TF32, for as long as torch's own switch allows it."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("convolution", "_convolution") and torch.backends.cudnn.allow_tf32:
            args = (to_10_bits(args[0]), to_10_bits(args[1]), *args[2:])
        return func(*args, **(kwargs or {}))


def with_rounded_convolutions(model):
    def run(pixels):
        with RoundedConvolutions():
            return model(pixels)

    return run


def as_if_saved_on_a_gpu(program):
    """A TorchScript or .pt2 archive, with every device in it made the first GPU."""

    def on_gpu(name, data):
        if name.endswith(".json"):
            return json.dumps(json.loads(data)).replace('"cpu", "index": null', '"cuda", "index": 0').encode()
        if name.endswith(".py"):
            return data.replace(b'torch.device("cpu")', b'torch.device("cuda:0")')
        if name.endswith(".pkl"):
            return data.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0")
        return as_if_saved_on_a_gpu(data) if name.endswith(".pt") and data else data

    moved = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(program)) as source, zipfile.ZipFile(moved, "w") as target:
        for name in source.namelist():
            target.writestr(name, on_gpu(name, source.read(name)))
    return moved.getvalue()
