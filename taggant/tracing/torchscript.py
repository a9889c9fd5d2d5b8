"""The only module that knows TorchScript, which torch has deprecated."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from taggant.files import rewritten_zip


@contextmanager
def _quietly() -> Iterator[None]:
    # Deprecation and tracer warnings say nothing that the checks before release do not.
    with warnings.catch_warnings(action="ignore"):
        yield


def package(model: nn.Module, example: Tensor) -> bytes:
    """A file for `torch.jit.load`, without the debug records that hold source text and paths."""
    whole = io.BytesIO()
    with _quietly():
        traced = torch.jit.trace(model, example, check_trace=False)
        _unpin_devices(traced)
        torch.jit.save(traced, whole)
    return rewritten_zip(whole.getvalue(), lambda name, data: None if name.endswith(".debug_pkl") else data)


def load_portable(file: bytes) -> nn.Module:
    """On the CPU, wherever it was traced."""
    _unpin_devices(module := load(file))
    return module


def _unpin_devices(whole: nn.Module) -> None:
    """Tracing writes down the device of each tensor that `forward` makes. Ask a tensor at hand for it instead."""
    module: Any
    for module in whole.modules():
        for graph in (module._c._get_method(name).graph for name in module._c._method_names()):
            pinned = [node for node in graph.findAllNodes("prim::Constant") if str(node.output().type()) == "Device"]
            if not pinned:
                continue
            with graph.insert_point_guard(next(iter(graph.nodes()))):
                if (tensor := _tensor_at_hand(module, graph)) is None:
                    continue
                device = graph.insert("prim::device", [tensor])
            for node in pinned:
                node.output().replaceAllUsesWith(device)
                node.destroy()


def _tensor_at_hand(module: Any, graph: Any) -> Any:
    """One of the module's own or, failing that, an input that is not a size, since sizes stay on the CPU."""
    value, *inputs = graph.inputs()
    for path, _ in chain(module.named_parameters(), module.named_buffers()):
        for name in path.split("."):
            module = getattr(module, name)
            kind = torch.TensorType.get() if isinstance(module, Tensor) else module._c._type()
            value = graph.insertNode(graph.create("prim::GetAttr", [value]).s_("name", name)).output().setType(kind)
        return value
    return next((each for each in inputs if each.type().kind() == "TensorType" and each.type().dim() != 0), None)


def load(file: bytes, device: torch.device | str = "cpu") -> nn.Module:
    with _quietly():
        return torch.jit.load(io.BytesIO(file), map_location=device).eval()


def load_for_queries(file: bytes, device: torch.device | str = "cpu") -> nn.Module:
    """A faster form that gives no gradients and cannot be saved."""
    with _quietly():
        return torch.jit.optimize_for_inference(torch.jit.freeze(load(file, device)))


@contextmanager
def unoptimised() -> Iterator[None]:
    """Run each operation as written: the optimiser's warm-up is slower than the few calls that we make."""
    with _quietly(), torch.jit.optimized_execution(False):
        yield


def as_exported(model: nn.Module, example: Tensor) -> torch.export.ExportedProgram:
    """`torch.export` itself cannot see inside TorchScript."""
    from torch._export.converter import TS2EPConverter

    with _quietly():
        return TS2EPConverter(torch.jit.trace(model, example, check_trace=False), (example,)).convert()


def as_onnx(model: nn.Module, example: Tensor, opset: int) -> bytes:
    """By the exporter that traces, which takes every kind of network, TorchScript included."""
    file: Any = io.BytesIO()
    names: dict[str, Any] = {"input_names": ["pixels"], "output_names": ["scores"], "opset_version": opset}
    batch = {"pixels": {0: "images"}, "scores": {0: "images"}}
    with _quietly():
        traced = torch.jit.trace(model, example, check_trace=False)
        torch.onnx.export(traced, (example,), file, dynamo=False, dynamic_axes=batch, **names)
    return file.getvalue()
