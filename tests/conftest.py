import json
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import settings
from typer.testing import CliRunner

from taggant.cli.root import app
from taggant.demo.buyer import forge
from taggant.demo.digits import prepare_digits
from taggant.inputs.classifiers import inspect, open_network
from taggant.options import Preprocessing
from taggant.tracing import fit_recipe, keyring_of

from . import servers
from .deployments import running
from .stories import sell_and_attack

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Tests run several processes at once, whose threads would only fight over the cores.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
for name in [name for name in os.environ if name.upper().startswith(("TAGGANT_", "AWS_"))]:
    del os.environ[name]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr("taggant.demo.local.PATIENCE_SECONDS", 180)
    monkeypatch.setenv("TAGGANT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def taggant():
    """Run a command in this process. Refusals are raised, and JSON is parsed."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run


@pytest.fixture
def sell_and_trace(taggant, tmp_path, monkeypatch):
    # These models are barely trained, so the strength of a trace depends on the key.
    monkeypatch.setattr("taggant.tracing.keyed.recipe.os", SimpleNamespace(urandom=np.random.default_rng(0).bytes))

    def run(images, labels, *options, cut=False):
        model = taggant("models", "add", "m", *options, "--json")
        taggant("buyers", "add", "first", "second")
        taggant("issue", "m", "first", "second")
        taggant("copies", "export", "m", "second", "--output", tmp_path / "copy.pt")
        arguments = []
        # PGD's reach fools a model on only the doubtful digits.
        forgeries = forge((tmp_path / "copy.pt").read_bytes(), "pgd", images, labels, 90, cut=cut)
        for number, forgery in enumerate(forgeries[:40]):
            (tmp_path / f"{number}.png").write_bytes(forgery.png)
            arguments += [tmp_path / f"{number}.png", "--true-label", f"#{forgery.true_label}"]
        return model, taggant("trace", "m", *arguments, "--json")

    return run


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    return prepare_digits(tmp_path_factory.mktemp("digits"))


@pytest.fixture(scope="session")
def inspected(digits):
    return inspect(open_network(None, digits.model.read_bytes(), trusted=False), digits.samples, Preprocessing())


@pytest.fixture(scope="session")
def keyed(inspected):
    return fit_recipe(inspected.classifier, inspected.images, inspected.labels)


@pytest.fixture(scope="session")
def keyring(keyed, inspected):
    random = np.random.default_rng(1)
    return keyring_of([keyed.draw_secret(inspected.images, random) for _ in range(2000)])


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    with running(tmp_path_factory.mktemp("embedded")) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def scaled(tmp_path_factory, postgres, redis, s3):
    addresses = {"TAGGANT_DATABASE_URL": postgres.new_database(), "TAGGANT_BROKER_URL": redis.url} | s3.new_bucket()
    with running(tmp_path_factory.mktemp("scaled"), addresses, apis=2, workers=2) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def seller(embedded):
    return embedded.seller


@pytest.fixture(scope="session")
def sale(seller, digits):
    return sell_and_attack(seller, digits)


@pytest.fixture(scope="session")
def case(seller, sale):
    return sale.trace(seller)


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server.ready()


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with servers.Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server.ready()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with servers.S3(tmp_path_factory.mktemp("s3")) as server:
        yield server.ready()
