"""A copy as an exported program and as ONNX. Neither holds a sample, source text or a path."""

import io
import json
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from taggant.files import rewritten_zip

from . import torchscript
from .copies import Predictor

# The first with LayerNormalization as one operator.
ONNX_OPSET = 17
# What an exported graph says of the code that it was made from.
SOURCE_NOTES = ("stack_trace", "nn_module_stack", "source_fn_stack", "from_node")


def as_program(copy: nn.Module, example: Tensor) -> bytes:
    """A `.pt2` file for any number of images. `example` goes into it, so it must be no secret."""
    whole = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        if any(isinstance(part, torch.jit.ScriptModule) for part in copy.modules()):
            program = torchscript.as_exported(copy, example)
        else:
            program = torch.export.export(copy, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
        torch.export.save(program, whole)
    return rewritten_zip(whole.getvalue(), _stripped)


def _stripped(name: str, data: bytes) -> bytes:
    return json.dumps(json.loads(data, object_hook=_without_source)).encode() if name.endswith(".json") else data


def _without_source(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in SOURCE_NOTES}


def as_onnx(copy: nn.Module, example: Tensor) -> bytes:
    """From `pixels` to `scores`, for any number of images."""
    return torchscript.as_onnx(copy, example, ONNX_OPSET)


def load_onnx(file: bytes) -> Predictor:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda pixels: torch.from_numpy(session.run(None, {"pixels": pixels.contiguous().numpy()})[0])
