"""Taggant as it is installed and deployed, away from this checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest

from taggant.demo.local import Client, free_port, wait_for

from .servers import Process, Redis, program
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


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_the_demo_works_once_installed(source, request, tmp_path):
    output = run(request.getfixturevalue(source) / "taggant", "demo", "--buyers", 3, cwd=tmp_path)
    culprit = output.split()[-1].rstrip(".")
    assert culprit in output.splitlines()[-2] and "the culprit" in output


def compose(secrets, *files):
    arguments = [part for name in ("docker-compose.yml", *files) for part in ("-f", ROOT / name)]
    command = [program("docker-compose"), "--env-file", os.devnull, *arguments, "config", "--format", "json"]
    return subprocess.run(command, env=secrets, capture_output=True, text=True)


def test_compose_has_no_default_password_and_a_gpu_override():
    secrets = {"POSTGRES_PASSWORD": "a", "TAGGANT_ADMIN_TOKEN": "b"}
    for name in secrets:
        assert f"set {name}" in compose(secrets | {name: ""}).stderr
    services = json.loads(compose(secrets, "docker-compose.gpu.yml").stdout)["services"]
    assert services["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == ["127.0.0.1"]


def test_composes_own_commands_and_settings_run_the_service(from_wheel, postgres, digits, tmp_path):
    token, port = "a token for the test", free_port()
    described = compose({"POSTGRES_PASSWORD": postgres.password, "TAGGANT_ADMIN_TOKEN": token}).stdout
    postgres.new_database("taggant")
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(tmp_path)).ready()
        # Only what a container's own network and disk would provide is replaced.
        local = {"8000": port, "postgres:5432": f"127.0.0.1:{postgres.port}", "redis:6379": f"127.0.0.1:{redis.port}"}
        local |= {"/var/lib/taggant": tmp_path / "volume", "0.0.0.0": "127.0.0.1", "$$": "$"}
        pattern = re.compile("|".join(map(re.escape, local)))
        services = json.loads(described)["services"]

        def here(text):
            return pattern.sub(lambda match: str(local[match[0]]), text)

        def options(name):
            path = os.pathsep.join([str(from_wheel), sysconfig.get_path("scripts"), os.defpath])
            settings = {
                key: value if key == "PGPASSWORD" else here(value)
                for key, value in services[name]["environment"].items()
            }
            return {"env": settings | {"PATH": path, "OMP_NUM_THREADS": "1"}, "cwd": tmp_path}

        def is_healthy(name):
            kind, *check = map(here, services[name]["healthcheck"]["test"])
            return not subprocess.run(check, shell=kind == "CMD-SHELL", capture_output=True, **options(name)).returncode

        run(*services["migrate"]["command"], **options("migrate"))
        for name in ("api", "worker"):
            stack.enter_context(
                Process(map(here, services[name]["command"]), tmp_path / f"{name}.log", **options(name))
            )
        wait_for(lambda: is_healthy("api") and is_healthy("worker"), 120, 1)
        seller = Client(f"http://127.0.0.1:{port}", token)
        end_to_end(seller, seller, digits)
