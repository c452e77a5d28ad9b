"""An OPC UA server on 127.0.0.1 that plays a simulated plant, for the live demo and the tests."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from asyncua import Node, Server, ua

NAMESPACE = "urn:softsensor:simulated-plant"
TAGS, LAB = "ns=2;s=Plant.{tag}", "ns=2;s=Lab.Result"
OUTPUT_TYPES = {
    **dict.fromkeys(("prediction", "std", "lower", "upper"), ua.VariantType.Double),
    "status": ua.VariantType.String,
    "heartbeat": ua.VariantType.Int32,
}


async def until(condition: Callable[[], object], seconds: float = 180) -> None:
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


class PlantServer:
    """It takes a free port when it first starts, and the same one after a stop."""

    def __init__(self, server: Server | None = None) -> None:
        self.server = server or Server()
        self.port = 0
        self.nodes: dict[str, Node] = {}

    async def build(self, tags: Iterable[str]) -> None:
        await self.server.init()
        self.server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        await self.server.register_namespace(NAMESPACE)
        for tag in tags:
            await self.add(tag, TAGS.format(tag=tag))
        await self.add("lab", LAB)
        for name, kind in OUTPUT_TYPES.items():
            await (await self.add(name, f"ns=2;s=Soft.{name}", kind)).set_writable()

    async def add(self, name: str, node: str, kind: ua.VariantType = ua.VariantType.Double) -> Node:
        first = ua.Variant(ua.get_default_value(kind), kind)
        objects = self.server.nodes.objects
        self.nodes[name] = await objects.add_variable(
            ua.NodeId.from_string(node), f"2:{name}", first
        )
        await self.set(name, None, None, "BadWaitingForInitialData")
        return self.nodes[name]

    @property
    def endpoint(self) -> str:
        return f"opc.tcp://127.0.0.1:{self.port}"

    def keys(self) -> dict[str, str]:
        """Those with which `softsensor run` reads this plant, and publishes to it."""
        keys = {"opcua.endpoint": self.endpoint, "opcua.nodes": TAGS}
        keys |= {"opcua.lab": LAB, "opcua.lab_time": "sampled"}
        return keys | {f"opcua.output.{name}": f"ns=2;s=Soft.{name}" for name in OUTPUT_TYPES}

    async def start(self) -> None:
        self.server.set_endpoint(self.endpoint)
        await self.server.start()
        self.port = self.server.bserver.port  # type: ignore[union-attr]

    async def stop(self) -> None:
        await self.server.stop()

    async def set(
        self,
        name: str,
        value: Any,
        time: pd.Timestamp | None,
        status: str = "Good",
        confirmed: pd.Timestamp | None = None,
    ) -> None:
        """`time` is the source time, and `confirmed` the server's; by default, the present."""
        moments = [each.to_pydatetime() if each else None for each in (time, confirmed)]
        data = ua.DataValue(ua.Variant(value), ua.StatusCode(status), *moments)
        await self.server.write_attribute_value(self.nodes[name].nodeid, data)

    def get(self, name: str) -> Any:
        """The node's value, with its status code and source time."""
        return self.server.read_attribute_value(self.nodes[name].nodeid)
