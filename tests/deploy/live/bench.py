"""Services in this process, and a server of the column on 127.0.0.1 for them."""

import asyncio
from contextlib import asynccontextmanager

import pandas as pd

from scripts.plant_server import until
from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.service import Service

FAST = {"opcua.clock": "source", "opcua.period": "10ms"}
CLOCK = ("i=2256", "i=2258")  # the server itself writes to these each second


@asynccontextmanager
async def running(*layers):
    """A service, from when it has first published."""
    service = Service(*read_config(*layers))
    task = asyncio.create_task(service.run())
    try:
        await until(lambda: service.beats or task.done())
        yield service
    finally:
        service.stop.set()
        await task


async def beats(service, count=3):
    """Waits until each sensor that publishes has done so that often again."""
    goals = {
        sensor: service.beats[sensor] + count for sensor in service.links if not sensor.problem
    }
    await until(lambda: all(service.beats[sensor] >= goal for sensor, goal in goals.items()))


class Bench:
    def __init__(self, server, data, sensor, file, folder):
        self.server, self.sensor, self.file, self.out = server, sensor, file, folder / "live"
        _, self.process, _, self.lab = data
        self.expected = sensor.predict(self.process, self.lab)["prediction"].to_numpy()
        self.written = []
        service = server.server.iserver.attribute_service
        self.write, service.write = service.write, self.spy
        self.beats = beats

    async def spy(self, params, *rest, **keys):
        nodes = [each.NodeId.to_string() for each in params.NodesToWrite]
        self.written += [node for node in nodes if node not in CLOCK]
        return await self.write(params, *rest, **keys)

    def keys(self):
        return self.server.keys() | FAST | {"sensor": self.file, "out": self.out}

    def client(self, **changes):
        return running(self.keys(), changes)

    async def play(self, start, stop, wait=True):
        published = []
        for now, row in self.process[start:stop].iterrows():
            for tag, value in row.items():
                await self.server.set(tag, value, now)
            for sampled, value in self.lab["C4"][self.lab["reported"] == now].items():
                await self.server.set("lab", value, sampled)
            if wait:
                await until(lambda now=now: self.server.get("status").SourceTimestamp == now)
                published.append(self.value("prediction"))
            else:
                await asyncio.sleep(0)
        return published

    def value(self, name):
        return self.server.get(name).Value.Value

    def results(self, folder=""):
        table = pd.read_csv(self.out / folder / "lab.csv")
        return table[["value", "receipt"]].to_numpy().tolist()
