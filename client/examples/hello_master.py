"""A whole master in Python: it asks for three containers and greets from each.

It needs grpcio and the code that protoc makes of proto/; docs/sdk.md has the commands.
It does not reconnect: if a stream breaks it exits, and the cluster starts it again.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import TypeVar

import grpc
from clew.v1 import agent_pb2_grpc, master_pb2_grpc
from clew.v1.agent_pb2 import Acknowledgement, ContainerOrders, OpenContainer, RunTasks
from clew.v1.master_pb2 import MasterNews, MasterRegistration, MasterReport
from clew.v1.status_pb2 import Outcome, Progress
from clew.v1.types_pb2 import (
    Ask,
    Command,
    Exit,
    Grant,
    NodeAddress,
    Resources,
    SignedGrant,
    Task,
)

TASKS = 3
SIZE = Resources(memory_mib=32, cpu_millis=100)
COMMAND = Command(argv=[b"sh", b"-c", b"echo hello $CLEW_TASK_INDEX from $CLEW_NODE"])
BEARER = [("authorization", f"Bearer {os.environ['CLEW_TOKEN']}")]

T = TypeVar("T")


def connect(address: str, certified_as: str) -> grpc.aio.Channel:
    """Certificates name a daemon's role, and not its host."""
    trust = grpc.ssl_channel_credentials(os.environ["CLEW_CA"].encode())
    options = [("grpc.ssl_target_name_override", certified_as)]
    return grpc.aio.secure_channel(address, trust, options)


async def drain(queue: asyncio.Queue[T]) -> AsyncIterator[T]:
    while True:
        yield await queue.get()


class Master:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self.group = group
        self.chores: list[asyncio.Task[None]] = []
        self.reports = asyncio.Queue[MasterReport]()
        self.agents: dict[str, asyncio.Queue[ContainerOrders]] = {}
        self.started = 0
        self.running: set[int] = set()
        self.progress = Progress(total=TASKS, task_resources=SIZE)

    async def attend(self, address: str) -> None:
        """Returns once the app's outcome is durable."""
        self.reports = asyncio.Queue()
        ask = Ask(resources=SIZE, total=TASKS)
        self.reports.put_nowait(MasterReport(register=MasterRegistration(), asks=[ask]))
        async with connect(address, "resourcemanager.clew") as channel:
            leader = master_pb2_grpc.MastersStub(channel)
            async for news in leader.Attend(drain(self.reports), metadata=BEARER):
                if news.finished:
                    return
                self.hear(news)
        raise ConnectionError("the leader has gone")

    def hear(self, news: MasterNews) -> None:
        if news.HasField("welcome"):
            beat = self.beat(news.welcome.heartbeat_ms / 1000)
            self.chores.append(self.group.create_task(beat))
        for grant in news.grants:
            self.launch(grant)
        for end in news.ended:
            self.ended(end.container, succeeded=False)
        for refusal in news.refused:
            outcome = Outcome(result=Outcome.FAILED, message=refusal.reason)
            self.reports.put_nowait(MasterReport(finish=outcome))

    async def beat(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            self.reports.put_nowait(MasterReport())

    def launch(self, signed: SignedGrant) -> None:
        grant = Grant.FromString(signed.grant)
        if grant.node.name not in self.agents:
            self.agents[grant.node.name] = asyncio.Queue()
            self.chores.append(self.group.create_task(self.drive(grant.node)))
        task = Task(index=self.started)
        self.started += 1
        self.running.add(grant.container)
        self.agents[grant.node.name].put_nowait(
            ContainerOrders(
                open=[OpenContainer(grant=signed, command=COMMAND)],
                run=[RunTasks(container=grant.container, tasks=[task])],
            )
        )

    async def drive(self, node: NodeAddress) -> None:
        orders = self.agents[node.name]
        async with connect(node.address, f"{node.name}.node.clew") as channel:
            agent = agent_pb2_grpc.AgentStub(channel)
            async for news in agent.Drive(drain(orders), metadata=BEARER):
                for update in news.containers:
                    for outcome in update.ledger.outcomes:
                        seen = Acknowledgement(container=update.container, outcomes=1)
                        orders.put_nowait(ContainerOrders(acknowledge=[seen]))
                        exited = outcome.exit.cause == Exit.EXITED
                        self.ended(update.container, exited and outcome.exit.code == 0)
                    if update.HasField("end"):
                        self.ended(update.container, succeeded=False)
        raise ConnectionError(f"{node.name} has gone")

    def ended(self, container: int, succeeded: bool) -> None:
        """The first word of a container's task counts."""
        if container not in self.running:
            return
        self.running.remove(container)
        self.progress.succeeded += succeeded
        self.progress.failed += not succeeded
        report = MasterReport(release=[container], progress=self.progress)
        if self.progress.succeeded + self.progress.failed == TASKS:
            failed = self.progress.failed > 0
            report.finish.result = Outcome.FAILED if failed else Outcome.SUCCEEDED
        self.reports.put_nowait(report)


async def main() -> None:
    async with asyncio.TaskGroup() as group:
        master = Master(group)
        for address in os.environ["CLEW_RESOURCEMANAGERS"].split(","):
            try:
                await master.attend(address)
                break
            except grpc.aio.AioRpcError as error:
                # So answers a ResourceManager that does not lead.
                if error.code() != grpc.StatusCode.UNAVAILABLE or master.chores:
                    raise
        else:
            raise ConnectionError("no ResourceManager leads")
        for chore in master.chores:
            chore.cancel()


if __name__ == "__main__":
    asyncio.run(main())
