"""HyperQueue's server and a worker. It prints a port, and there answers "TASKS COMMAND"."""

import os
import sys
import time
from socketserver import StreamRequestHandler, TCPServer

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

# The server greets on stdout.
port = os.dup(1)
os.dup2(2, 1)
cluster = LocalCluster(worker_config=WorkerConfig(cores=int(sys.argv[1])))
client = cluster.client()


class Unfinished(Exception):
    """Leaves `wait_for_jobs`, which would sleep for a second before it looked again."""


def count_finished(job: int) -> int | None:
    """How many tasks have succeeded, once all have ended."""
    finished = None

    def look(jobs: dict[int, dict[str, int]]) -> None:
        nonlocal finished
        if not jobs[job]["completed"]:
            raise Unfinished
        finished = jobs[job]["finished"]

    try:
        client.connection.wait_for_jobs([job], look)
    except Unfinished:
        pass
    return finished


class Handler(StreamRequestHandler):
    def handle(self) -> None:
        tasks, *command = self.rfile.readline().decode().split()
        job, began = Job(), time.monotonic()
        for _ in range(int(tasks)):
            job.program(command, stdout="%{CWD}/%{JOB_ID}/%{TASK_ID}", stderr=None)
        submitted = client.submit(job).id
        while (finished := count_finished(submitted)) is None:
            time.sleep((time.monotonic() - began) / 100)
        self.wfile.write(b"%d\n" % finished)


with TCPServer(("127.0.0.1", 0), Handler) as server:
    os.write(port, b"%d\n" % server.server_address[1])
    server.serve_forever()
