"""A cluster that the tests of a single server can use in its place."""

import itertools
import os
from typing import ClassVar

from tests.support.evidence import eventually
from tests.support.nodes import Cluster
from tests.support.servers import ONLY_A_FEW, Server


class FrontEnd(Server):
    def __new__(cls, *_):
        return object.__new__(cls)

    def __init__(self, node):
        self.node, self.port = node, node.port
        self.url = f"http://127.0.0.1:{self.port}"

    def workers(self):
        return self.get("/metrics/data").json.get("workers", [])

    def await_worker(self, worker):
        eventually(lambda: worker.id in [each["id"] for each in self.workers()], 120)


class ClusterServer(Server):
    """Each connection goes to the other front end."""

    _databases: ClassVar = {}  # by folder, since a server that starts there again keeps its data

    def __init__(self, folder, *flags, env=None, every_language=False):
        if folder not in self._databases:
            self._databases[folder] = self.new_database()
        env = {**({} if every_language else ONLY_A_FEW), **(env or {})}
        place = folder / f"cluster-{os.urandom(4).hex()}"
        self._cluster = cluster = Cluster(place, self._databases[folder], flags, env)
        self.data = place
        try:
            # Where a test counts slots, they are one worker's.
            workers = [
                cluster.add("worker") for _ in range(1 if "--max-concurrency" in flags else 2)
            ]
            fronts = [cluster.add("serve") for _ in range(2)]
            for worker in workers:
                worker.ready()
            self._ports = itertools.cycle([front.port for front in fronts])
            for front in map(FrontEnd, fronts):
                eventually(lambda front=front: front.get("/languages").json["languages"])
        except BaseException:
            cluster.__exit__()
            raise

    @property
    def port(self):
        return next(self._ports)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return "".join(node.log for node in self._cluster.nodes)

    def get(self, path, headers=None):
        if path.startswith("/metrics/"):  # the other one's refusals would come with its next beat
            super().get(path, headers)
        return super().get(path, headers)

    def stop(self):
        self._cluster.__exit__()
        assert "Traceback" not in self.log, self.log
