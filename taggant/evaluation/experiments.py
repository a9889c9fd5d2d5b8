"""What an evaluation runs. Light enough to import without torch."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from taggant.errors import InvalidInput
from taggant.offers import Offer
from taggant.options import Options, validated

AttackName = Literal["boundary", "hopskipjump", "qeba", "surfree", "pgd", "mi-di", "mi-di-ti", "di-ti"]
Experiment = Literal[
    "tracing",
    "collusion",
    "bare",
    "alpha",
    "untrained",
    "false-accusations",
    "evasion",
    "pooling",
    "logs",
    "readings",
    "leaks",
    "innocent-leaks",
]
Preset = Literal["quick", "standard", "paper"]

# Queries an image, or steps for an attack that follows gradients.
BUDGETS: dict[AttackName, int] = {
    "boundary": 20_000,
    "hopskipjump": 5_000,
    "qeba": 5_000,
    "surfree": 5_000,
    "pgd": 20,
    "mi-di": 20,
    "mi-di-ti": 20,
    "di-ti": 20,
}
LABEL_ONLY: tuple[AttackName, ...] = ("boundary", "hopskipjump", "qeba", "surfree")
# Their examples are harmful as they are or not at all, and are never stretched.
TRANSFERRING: tuple[AttackName, ...] = ("mi-di", "mi-di-ti", "di-ti")
# The harmful images in a case of each experiment, and the attacks that make them.
CASEWORK: dict[Experiment, tuple[int, tuple[AttackName, ...]]] = {
    "pooling": (30, ("surfree", "mi-di", "mi-di-ti")),
    "logs": (20, ("pgd",)),
    "false-accusations": (100, ("mi-di-ti",)),
}
# Tries for each harmful image that is wanted. Nearly every SurFree example can be made harmful.
TRIES: dict[AttackName, float] = {"surfree": 1.08, "pgd": 2, "mi-di": 2, "mi-di-ti": 3}
# Examples are made, kept and pooled in groups of this many from one copy.
GROUP = 10
OTHER_ALPHAS = (0.05, 0.1)
# Ways to shed the marks, and their strengths. evasion.py says what each strength means.
EVASIONS: dict[str, tuple[float, ...]] = {
    "filter": (0.03, 0.06, 0.15),
    "unmark": (1, 4),
    "prune": (0.2, 0.3),
    "quantise": (5, 4),
    "finetune": (1e-4, 1e-3, 3e-3),
    "blur": (0.4, 0.7),
    "noise": (0.02,),
    "distil": (4,),
}
# What an adapting buyer does: its attack, what it attacks, and how many harmful images are found.
TACTICS = (
    "mi-di-ti,copy,10",
    "mi-di,cut,10",
    "mi-di-ti,cut,50",
    "pgd,filter=0.01,10",
    "mi-di-ti,filter=0.01,300",
    *(f"pgd,{way}={strength:g},30" for way, strengths in EVASIONS.items() for strength in strengths),
)
NUMBER = r"\d*\.?\d+(?:e-\d)?"
TACTIC = re.compile(rf"({'|'.join(BUDGETS)}),(?:(copy|cut)|({'|'.join(EVASIONS)})=({NUMBER})),([1-9]\d*)")
# What is done to a copy that leaks, and the evidence: its file, or its answers to so many probes.
LEAKS = (
    *(f"{form},file" for form in ("copy", "float16", "int8", "prune=0.3", "finetune=0.0001", "average=2", "average=5")),
    *("copy,1000", "cut,1000", "int8,5000", "finetune=0.0001,5000"),
)
LEAK = re.compile(rf"(?:(copy|cut|float16|int8)|(average|{'|'.join(EVASIONS)})=({NUMBER})),(?:file|([1-9]\d*))")


@dataclass(frozen=True)
class Leaked:
    form: str
    strength: float
    # None of them means that its file is the evidence.
    probes: int


@dataclass(frozen=True)
class Scenario:
    attack: AttackName
    budget: int
    examples: int
    # What is attacked: "copy", "cut" (no tracer), "pair" (two copies averaged), "bare", or one of EVASIONS.
    target: str = "copy"
    strength: float | None = None
    alpha: float | None = None
    untrained: bool = False

    @property
    def label(self) -> str:
        parts = [
            self.attack,
            self.target if self.target != "copy" else "",
            f"{self.strength:g}" if self.strength else "",
            f"alpha {self.alpha:g}" if self.alpha else "",
            "untrained" if self.untrained else "",
        ]
        return " ".join(filter(None, parts))

    @property
    def groups(self) -> range:
        return range(-(-self.examples // GROUP))

    @property
    def is_side(self) -> bool:
        return self.target not in ("copy", "cut", "pair") or self.alpha is not None or self.untrained


class Experiments(Options):
    examples: PositiveInt = 200
    side_examples: PositiveInt = 50
    attacks: tuple[AttackName, ...] = tuple(BUDGETS)
    budgets: dict[AttackName, PositiveInt] = BUDGETS
    names: tuple[Experiment, ...] = (
        "tracing",
        "collusion",
        "bare",
        "false-accusations",
        "evasion",
        "pooling",
        "logs",
        "readings",
    )
    tactics: tuple[str, ...] = TACTICS
    leaks: tuple[str, ...] = LEAKS
    # For each tactic, and each attack whose images are pooled or hidden in a log.
    cases: PositiveInt = 20
    sources: PositiveInt = 5
    # Really built: the sources, their victims, and the innocent buyers too where secrets are trained.
    copies: int = Field(default=20, ge=4)
    buyers: list[int] = Field(default=[5, 100, 1000], min_length=1)
    pooled_buyers: int = Field(default=10_000, ge=2)
    innocent_cases: PositiveInt = 20_000
    # The file that an attack on labels alone sends its queries to.
    format: Literal["torchscript", "onnx"] = "torchscript"

    @field_validator("tactics")
    @classmethod
    def _check_tactics(cls, tactics: tuple[str, ...]) -> tuple[str, ...]:
        for tactic in tactics:
            if not TACTIC.fullmatch(tactic):
                raise InvalidInput(
                    f"{tactic!r} is not a tactic; give an attack, what it attacks and a number of images, "
                    "as mi-di,cut,10 or pgd,filter=0.01,30"
                )
        return tactics

    @field_validator("leaks")
    @classmethod
    def _check_leaks(cls, leaks: tuple[str, ...]) -> tuple[str, ...]:
        for leak in leaks:
            if not LEAK.fullmatch(leak):
                raise InvalidInput(
                    f"{leak!r} is not a leak; give what is done to the copy, and file or a number of probes, "
                    "as int8,file or prune=0.3,1000"
                )
        return leaks

    def leaked(self) -> list[Leaked]:
        stated = [LEAK.findall(leak)[0] for leak in self.leaks]
        return [Leaked(plain or way, float(strength or 0), int(probes or 0)) for plain, way, strength, probes in stated]

    @property
    def most_probes(self) -> int:
        return max(each.probes for each in self.leaked())

    def adapting(self) -> list[Scenario]:
        """`examples` are the harmful images of one case."""
        stated: list[Any] = [TACTIC.findall(tactic)[0] for tactic in self.tactics if "evasion" in self.names]
        return [
            Scenario(attack, self.budgets[attack], int(images), plain or way, float(strength) if way else None)
            for attack, plain, way, strength, images in stated
            if attack in self.attacks
        ]

    def scenarios(self) -> list[Scenario]:
        def each(attacks: Any, examples: int = self.side_examples, **details: Any) -> list[Scenario]:
            return [Scenario(a, self.budgets[a], examples, **details) for a in attacks if a in self.attacks]

        by_experiment = {
            "tracing": each(BUDGETS, self.examples) + each(["pgd"], self.examples, target="cut"),
            "collusion": each(["hopskipjump", "pgd"], self.examples, target="pair"),
            "bare": each(["hopskipjump", "qeba", "surfree", "pgd"], target="bare"),
            "alpha": [scenario for alpha in OTHER_ALPHAS for scenario in each(LABEL_ONLY, alpha=alpha)],
            "untrained": each(["hopskipjump"], untrained=True),
            "false-accusations": each(["hopskipjump", "pgd"], target="bare"),
        }
        return list(dict.fromkeys(scenario for name in self.names for scenario in by_experiment.get(name, ())))

    def casework(self, name: Experiment) -> list[Scenario]:
        """Enough examples from each source for its share of the cases. False accusations need one case's worth."""
        images, attacks = CASEWORK[name]
        cases = 1 if name == "false-accusations" else -(-self.cases // self.sources)
        return [
            Scenario(each, self.budgets[each], math.ceil(cases * images * TRIES[each] / GROUP) * GROUP * self.sources)
            for each in attacks
            if name in self.names and each in self.attacks
        ]


_PRESETS: dict[Preset, dict[str, Any]] = {
    "quick": {
        "examples": 30,
        "side_examples": 10,
        "copies": 6,
        "budgets": BUDGETS | {"boundary": 10_000},
        "names": ["tracing", "collusion", "bare", "false-accusations"],
        "innocent_cases": 500,
        "cases": 5,
    },
    "standard": {},
    # The query counts are what ART's defaults spend.
    "paper": {
        "examples": 1000,
        "side_examples": 1000,
        "budgets": BUDGETS | {"boundary": 200_000, "hopskipjump": 24_600, "qeba": 24_600},
    },
}
# Each innocent buyer costs a trained tracer, and there are no p-values to test.
_FOR_TRAINED_SECRETS: dict[str, Any] = {
    "copies": 11,
    "buyers": [2, 5, 10],
    "pooled_buyers": 10,
    "names": ["tracing", "alpha", "untrained", "bare"],
}


def choose_experiments(preset: Preset, offer: Offer, **overrides: Any) -> Experiments:
    values = _PRESETS[preset] | (_FOR_TRAINED_SECRETS if offer.trains_secrets else {})
    budgets = values.get("budgets", BUDGETS) | (overrides.pop("budgets", None) or {})
    return validated(
        Experiments, values | {name: value for name, value in overrides.items() if value} | {"budgets": budgets}
    )
