"""What runs inside a cluster's workers."""

import os

from distributed import WorkerPlugin


class DieInNextTask(WorkerPlugin):
    """Once a test has set `doomed` on the worker."""

    def setup(self, worker):
        self.worker = worker

    def transition(self, key, start, finish, **details):
        if finish == "executing" and getattr(self.worker, "doomed", False):
            os._exit(1)
