"""The two deployments, as real processes."""

import json
import subprocess
from contextlib import contextmanager

from taggant.demo.local import COMMAND, Client, environment_for, free_port
from taggant.service.core.site import Site
from taggant.settings import Settings

from .servers import Process

LEASE_SECONDS = "3"


class Deployment:
    """Embedded, unless `settings` name a broker. Then no two of its processes share a folder."""

    def __init__(self, folder, settings=(), apis=1, workers=0):
        self.folder = folder
        self.environment = environment_for(folder / "home") | {"TAGGANT_LEASE_SECONDS": LEASE_SECONDS} | dict(settings)
        self.is_scaled = "TAGGANT_BROKER_URL" in self.environment
        self.clients, self.apis = [], []
        for number in range(apis):
            port = free_port()
            self.clients.append(Client(f"http://127.0.0.1:{port}", self.environment["TAGGANT_ADMIN_TOKEN"]))
            self.apis.append(self._start(f"api-{number}", ["serve", "--port", port], self.clients[-1].is_up))
        self.workers = [self._start(f"worker-{number}", ["worker"], lambda: True) for number in range(workers)]
        self.seller = self.clients[0]

    def _start(self, name, arguments, is_ready):
        own = {"TAGGANT_HOME": str(self.folder / name)} if self.is_scaled else {}
        return Process([*COMMAND, *arguments], self.folder / f"{name}.log", is_ready, env=self.environment | own)

    def run(self, *arguments):
        """A command that must succeed. Gives its JSON, if it was asked for."""
        done = subprocess.run([*COMMAND, *map(str, arguments)], env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    def site(self):
        """The deployment's own database, for tests that damage or inspect it."""
        names = {"database_url": "TAGGANT_DATABASE_URL", "broker_url": "TAGGANT_BROKER_URL"}
        return Site(Settings(home=self.folder / "home", **{k: self.environment.get(v) for k, v in names.items()}))

    def logs(self):
        return "".join(process.log.read_text() for process in (*self.apis, *self.workers))


@contextmanager
def running(*arguments, **options):
    deployment = Deployment(*arguments, **options)
    try:
        for api in deployment.apis:
            api.ready()
        yield deployment
    finally:
        for process in (*deployment.apis, *deployment.workers):
            process.kill()
