"""Taggant as it is installed and deployed, away from this checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest

from taggant.demo.local import Client, free_port, wait_for

from .servers import Postgres, Process, Redis, program
from .stories import end_to_end

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, without whatever git ignores."""
    folder, git = tmp_path_factory.mktemp("repository"), program("git")
    for name in run(git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test"):
        run(git, *command.split(), cwd=folder)
    return folder


def install(requirement, folder):
    """Gives the scripts' folder. Dependencies are borrowed, as a plain path that leaves this checkout out."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--no-deps"]
    run(*pip, requirement, cwd=folder)
    (packages,) = folder.glob("lib/*/site-packages")
    assert {path.name.split("-")[0] for path in packages.iterdir()} == {"taggant"}
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(folder) in run(folder / "bin" / "python", "-c", "import taggant.app as a; print(a.__file__)", cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository)
    return install(next(folder.glob("*.whl")), folder / "venv")


@pytest.fixture(scope="module")
def from_git(repository, tmp_path_factory):
    return install(f"git+{repository.as_uri()}", tmp_path_factory.mktemp("git"))


@pytest.mark.parametrize("source", ["from_wheel", pytest.param("from_git", marks=pytest.mark.slow)])
def test_the_demo_works_once_installed(source, request, tmp_path):
    output = run(request.getfixturevalue(source) / "taggant", "demo", "--buyers", 3, cwd=tmp_path)
    culprit = output.split()[-1].rstrip(".")
    assert culprit in output.splitlines()[-2] and "the culprit" in output


def compose(settings, *files):
    arguments = [part for name in ("docker-compose.yml", *files) for part in ("-f", ROOT / name)]
    command = [program("docker-compose"), "--env-file", os.devnull, *arguments, "config", "--format", "json"]
    return json.loads(run(*command, env=settings))["services"]


def test_compose_needs_no_settings_and_has_a_gpu_override():
    services = compose({}, "docker-compose.gpu.yml")
    assert services["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == ["127.0.0.1"]
    volumes = {volume["target"] for volume in services["api"]["volumes"]}
    owned = re.search("install -d -o taggant -m 700 (.*)", (ROOT / "Dockerfile").read_text())[1].split()
    assert "/backups" in volumes and volumes == set(owned)


def test_the_documented_settings_reach_the_containers():
    documented = set(re.findall(r"`((?:TAGGANT|AWS|FORWARDED)_\w+)`", (ROOT / "docs/deployment.md").read_text()))
    composes_own = {"HOME", "DATABASE_URL", "DATABASE_PASSWORD_FILE", "BROKER_URL", "BACKUPS"}
    given = dict.fromkeys(documented - {f"TAGGANT_{name}" for name in composes_own}, "given")
    services = compose(given)
    assert len(given) >= 8 and all(given.items() <= services[name]["environment"].items() for name in ("api", "worker"))


def test_the_image_installs_dependencies_before_the_source_on_the_oldest_python():
    lines, project = (ROOT / "Dockerfile").read_text(), tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert lines.index("--requirement") < lines.index("COPY . ") < lines.index("--no-deps")
    assert project["requires-python"].startswith(">=" + re.search(r"python:([\d.]+)", lines)[1])
    listing = re.search('python -c "(.*?)" >', lines)[1].replace("/source", str(ROOT))
    assert run(sys.executable, "-c", listing).splitlines() == [*project["dependencies"], "transformers>=5"]


def test_composes_own_commands_and_settings_run_the_service(from_wheel, digits, tmp_path):
    port, services = free_port(), compose({})
    # Only what a container's own network and disk would provide is replaced.
    local = {
        "8000": port,
        "/var/lib/taggant": tmp_path / "volume",
        "/secrets": tmp_path,
        "0.0.0.0": "127.0.0.1",
        "$$": "$",
    }

    def here(text):
        return re.sub("|".join(map(re.escape, local)), lambda match: str(local[match[0]]), text)

    def options(name, **given):
        path = os.pathsep.join([str(from_wheel), sysconfig.get_path("scripts"), os.defpath])
        settings = {key: here(value) for key, value in services[name]["environment"].items() if value is not None}
        return {"env": settings | given | {"PATH": path, "OMP_NUM_THREADS": "1"}, "cwd": tmp_path}

    def password(**given):
        run(*map(here, services["password"]["command"]), **options("password", **given))
        return Path(here(services["postgres"]["environment"]["POSTGRES_PASSWORD_FILE"])).read_text()

    def is_healthy(name):
        kind, *check = map(here, services[name]["healthcheck"]["test"])
        return not subprocess.run(check, shell=kind == "CMD-SHELL", capture_output=True, **options(name)).returncode

    made = password()
    assert len(made) == 64 and password() == made
    assert password(POSTGRES_PASSWORD="of an earlier:.env") == "of an earlier:.env"
    (tmp_path / "database").write_text(made)
    with ExitStack() as stack:
        redis, postgres = stack.enter_context(Redis(tmp_path)).ready(), stack.enter_context(Postgres(made)).ready()
        postgres.new_database("taggant")
        local |= {"postgres:5432": f"127.0.0.1:{postgres.port}", "redis:6379": f"127.0.0.1:{redis.port}"}
        run(*services["migrate"]["command"], **options("migrate"))
        api, _ = (
            stack.enter_context(Process(map(here, services[name]["command"]), tmp_path / name, **options(name)))
            for name in ("api", "worker")
        )
        wait_for(lambda: is_healthy("api") and is_healthy("worker"), 120, 1)
        api.restart()
        wait_for(lambda: is_healthy("api"), 120, 1)
        (token,) = re.findall(r"tgt_[\w-]+", api.log.read_text())
        seller = Client(f"http://127.0.0.1:{port}", token)
        end_to_end(seller, seller, digits)
