"""A `.pt2` program on the CPU, wherever it was saved. `torch.export.load` has no `map_location`."""

import io
import json
import warnings
from typing import Any

import torch

from taggant.files import rewritten_zip


def load_exported(file: bytes) -> torch.export.ExportedProgram:
    with warnings.catch_warnings(action="ignore"):
        return torch.export.load(io.BytesIO(rewritten_zip(file, _on_cpu)))


def _on_cpu(name: str, data: bytes) -> bytes:
    if name.endswith(".json") and "/extra/" not in name:
        return json.dumps(json.loads(data, object_hook=_device_as_cpu)).encode()
    if name.endswith(".pt") and data:
        # The file is a program, and is trusted already.
        torch.save(torch.load(io.BytesIO(data), map_location="cpu", weights_only=False), saved := io.BytesIO())
        return saved.getvalue()
    return data


def _device_as_cpu(fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "cpu", "index": None} if fields.keys() == {"type", "index"} else fields
