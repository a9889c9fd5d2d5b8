"""Real PostgreSQL, Redis, S3 and nginx servers on free ports of this machine."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
import pytest

from taggant.demo.local import free_port, wait_for

START_SECONDS = 60


def program(name):
    """Its path. A missing one skips the test, or fails it in CI."""
    debians = os.pathsep.join(map(str, [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]))
    if found := shutil.which(name) or shutil.which(name, path=debians):
        return found
    (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(f"{name} is not installed")


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


class Process:
    """A program in a process group of its own, so that its children end with it."""

    def __init__(self, command, log, is_ready=lambda: True, **options):
        self.command, self.log, self.is_ready, self.options = list(map(str, command)), log, is_ready, options
        self.launch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def launch(self):
        with self.log.open("ab") as output:
            self.child = subprocess.Popen(
                self.command, stdout=output, stderr=output, start_new_session=True, **self.options
            )
        return self

    def ready(self):
        wait_for(lambda: self.child.poll() is not None or self.is_ready(), START_SECONDS)
        assert self.child.poll() is None, self.log.read_text()[-3000:]
        return self

    def members(self):
        pids = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError):
                if os.getpgid(int(entry.name)) == self.child.pid:
                    pids.append(int(entry.name))
        return pids

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()

    def restart(self):
        self.kill()
        self.launch().ready()


class Postgres(Process):
    def __init__(self, password=None):
        initdb, postgres = program("initdb"), program("postgres")
        # It refuses to run as root, and pytest's own folders are closed to other users.
        self.folder, self.port, self.password = Path(tempfile.mkdtemp()), free_port(), password or secrets.token_hex()
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        (self.folder / "password").write_text(self.password)
        if user:
            shutil.chown(self.folder, "nobody")
        data, options = self.folder / "data", user | {"cwd": self.folder}
        setup = ["-U", "taggant", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([initdb, *setup, data], check=True, capture_output=True, **options)
        command = [postgres, "-D", data, "-p", self.port, "-h", "127.0.0.1", "-k", ""]
        super().__init__(command, self.folder / "log", self._answers, **options)

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://taggant:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, name=None):
        name = name or f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def kill(self):
        # Its children leave its process group. This is its crash: no checkpoint, and recovery at the next start.
        self.child.send_signal(signal.SIGQUIT)
        self.child.wait()

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False


class Redis(Process):
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        command = [program("redis-server"), "--port", self.port, "--bind", "127.0.0.1", "--save", ""]
        super().__init__(command, folder / "redis.log", lambda: listens(self.port), cwd=folder)


class S3(Process):
    def __init__(self, folder):
        self.ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
        self.keys = {"AWS_ACCESS_KEY_ID": secrets.token_hex(8), "AWS_SECRET_ACCESS_KEY": secrets.token_hex()}
        command = [program("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
        command += ["-master.volumeSizeLimitMB=256", "-volume.max=200", "-volume.minFreeSpace=0"]
        command += ["-master.telemetry=false", "-master.raftHashicorp", "-s3.port.iceberg=0"]
        for name, port in self.ports.items():
            command += [f"-{name}.port={port}", f"-{name}.port.grpc={free_port()}"]
        super().__init__(command, folder / "s3.log", lambda: listens(self.ports["s3"]), cwd=folder, env=self.keys)

    def new_bucket(self):
        """The settings that point Taggant at it."""
        name = f"test-{secrets.token_hex(4)}"
        httpx.post(f"http://127.0.0.1:{self.ports['filer']}/buckets/{name}/", trust_env=False).raise_for_status()
        address = {"AWS_ENDPOINT": f"http://127.0.0.1:{self.ports['s3']}"}
        return self.keys | address | {"TAGGANT_STORAGE_URL": f"s3://{name}"}


class HttpsProxy(Process):
    """nginx with the location that the docs give, which puts the service under a path of its own."""

    def __init__(self, folder, upstream):
        port, nginx = free_port(), program("nginx")
        self.url = f"https://127.0.0.1:{port}/taggant"
        certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out certificate.pem"
        subprocess.run([program("openssl"), *certificate.split()], cwd=folder, check=True, capture_output=True)
        documented = (Path(__file__).parents[1] / "docs/deployment.md").read_text().split("```nginx")[1].split("```")[0]
        scratch = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (folder / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ access_log off; {scratch} server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate certificate.pem; ssl_certificate_key key.pem;
                {documented.replace("http://127.0.0.1:8000", upstream)}
            }} }}"""
        )
        command = [nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr", *["-g", "user root;"] * (os.geteuid() == 0)]
        super().__init__(command, folder / "nginx.log", lambda: listens(port))
