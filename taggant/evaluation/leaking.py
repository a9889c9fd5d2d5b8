"""A buyer's copy leaks, perhaps changed, and is traced from its file or from its answers to probes."""

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from taggant.inputs.leaked import tensors_in
from taggant.tracing import Clue, exporting, keyring_of, make_probes, trace_leak
from taggant.tracing.copies import Predictor, as_pixels, batches, predict
from taggant.tracing.recipe import Probes

from .evasion import SHEDDERS, Means, with_random_weights
from .experiments import Experiments, Leaked
from .innocence import Tally
from .trials import among_strangers
from .workspace import Workspace, save_tensors

# So many innocent models of each kind are tried against each line-up.
INNOCENT_MODELS = 50
INNOCENT_PROBES = 200


@dataclass(frozen=True)
class Traced:
    leaked: Leaked
    # Where several copies were averaged, every one of their buyers must be named.
    identified: bool
    innocent_named: bool
    # The score of the least suspected of them.
    score: float


def play_leaks(workspace: Workspace, experiments: Experiments, alike: Sequence[Leaked], case: int) -> list[Traced]:
    """They differ only in their evidence."""
    form, strength = alike[0].form, alike[0].strength
    sources = [(case + step) % experiments.copies for step in range(int(strength) if form == "average" else 1)]
    random, traced = workspace.random("leak", form, strength, case), []
    torch.manual_seed(int(random.integers(2**31)))
    model, tensors = _leaked(workspace, form, strength, sources)
    for leaked in alike:
        if leaked.probes:
            chosen = torch.from_numpy(random.permutation(experiments.most_probes)[: leaked.probes])
            clue = _clue_in_answers(workspace, experiments, model, chosen)
        else:
            clue = workspace.recipe.clue_in_weights(tensors)
        keyring = among_strangers(workspace, experiments, max(experiments.buyers), sources, random)
        leak, guilty = trace_leak(workspace.recipe, clue, keyring), set(range(len(sources)))
        least = float(leak.score[: len(sources)].min())
        traced.append(Traced(leaked, guilty <= set(leak.named), bool(set(leak.named) - guilty), least))
    return traced


def _leaked(workspace: Workspace, form: str, strength: float, sources: list[int]) -> tuple[Predictor, list[Tensor]]:
    """The model as it answers, and the tensors of its file."""
    own, *others = (workspace.recipe.build(workspace.secret(each)) for each in sources)
    if form == "int8":
        file = _in_8_bits(exporting.as_onnx(own, as_pixels(workspace.images[:2])))
        return exporting.load_onnx(file), tensors_in(file, form)
    model: nn.Module = own if form == "copy" else own.classifier
    if form in SHEDDERS:
        model = SHEDDERS[form](model, strength, Means(workspace.fit_images, workspace.fit_labels, workspace.recipe))
    for weight, *theirs in zip(*(each.classifier.parameters() for each in (own, *others)), strict=True):
        mean = torch.stack([weight, *theirs]).mean(0)
        weight.data.copy_(mean.half() if form == "float16" else mean)
    return model, list(model.state_dict().values())


def _in_8_bits(file: bytes) -> bytes:
    """Weights and activations."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(onnx.load_from_string(file), path := Path(folder, "int8.onnx"), weight_type=QuantType.QUInt8)
        return path.read_bytes()


def make_stock(workspace: Workspace, count: int) -> Path:
    """All cases draw on one stock of probes."""
    if not (path := workspace.folder / f"probes-{count}.safetensors").exists():
        probes = make_probes(workspace.recipe, workspace.fit_images, count, workspace.random("probes"))
        save_tensors(path, {"probes": probes})
    return path


@lru_cache(maxsize=1)
def _stock(workspace: Workspace, count: int) -> tuple[Tensor, Probes]:
    probes = safetensors.torch.load_file(make_stock(workspace, count))["probes"]
    return probes, workspace.recipe.read_probes(map(as_pixels, batches(probes)))


def _clue_in_answers(workspace: Workspace, experiments: Experiments, model: Predictor, chosen: Tensor) -> Clue:
    probes, read = _stock(workspace, experiments.most_probes)
    return read.clue_in(torch.full((len(probes),), -1).index_put((chosen,), predict(model, probes[chosen]).argmax(1)))


def try_innocent_leaks(workspace: Workspace, experiments: Experiments) -> list[Tally]:
    """Models that come from no candidate's copy. Each line-up has keys of its own, and meets every model."""
    recipe, random = workspace.recipe, workspace.random("innocent leaks")
    draw = partial(recipe.draw_secret, workspace.fit_images, random)
    makers = {
        "the unmarked classifier": lambda: recipe.classifier,
        "an unrelated classifier": lambda: with_random_weights(copy.deepcopy(recipe.classifier)),
        "a copy outside the line-up": lambda: recipe.build(draw()),
    }
    torch.manual_seed(workspace.seed)
    clues: dict[tuple[str, str], list[Clue]] = {}
    for kind, make in makers.items():
        for model in (make() for _ in range(min(INNOCENT_MODELS, experiments.innocent_cases))):
            clues.setdefault((kind, "file"), []).append(recipe.clue_in_weights(list(model.state_dict().values())))
            if experiments.most_probes:
                chosen = torch.from_numpy(random.permutation(experiments.most_probes)[:INNOCENT_PROBES])
                clues.setdefault((kind, "probes"), []).append(_clue_in_answers(workspace, experiments, model, chosen))
    tallies = []
    for _ in range(-(-experiments.innocent_cases * len(makers) // sum(map(len, clues.values())))):
        keyring = keyring_of([draw() for _ in range(max(experiments.buyers))])
        for (kind, evidence), alike in clues.items():
            accusations = sum(bool(trace_leak(recipe, clue, keyring).named) for clue in alike)
            tallies.append(Tally(f"a leak of {kind}", evidence, len(alike), accusations))
    return tallies
