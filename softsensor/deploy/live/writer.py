"""Publishes to the nodes that are named for output. Nothing else in softsensor writes to one."""

import logging
import math
from typing import Any

from asyncua import Client, Node, ua

from softsensor.deploy.live.engine import STATUSES, Output
from softsensor.deploy.live.nodes import as_datetime, find_nodes
from softsensor.deploy.live.settings import OUTPUTS
from softsensor.errors import SoftSensorError

_Type = ua.VariantType
_REAL = (_Type.Double, _Type.Float)
_WHOLE = (_Type.SByte, _Type.Byte, _Type.Int16, _Type.UInt16, _Type.Int32, _Type.UInt32)
_NUMERIC = (*_REAL, *_WHOLE, _Type.Int64, _Type.UInt64)
_TYPES = {"status": (_Type.String, *_NUMERIC), "heartbeat": (_Type.Int32, _Type.Boolean, *_NUMERIC)}
_NUMBERS = OUTPUTS[:4]
_BEATS = 100  # the heartbeat counts up to this, which fits every type, and starts again

log = logging.getLogger(__name__)


class Writer:
    def __init__(self, client: Client, nodes: dict[str, tuple[Node, ua.VariantType]]) -> None:
        self.client, self.nodes = client, nodes
        self.values_only = False  # many servers take no status code or time from a client

    @classmethod
    async def open(cls, client: Client, outputs: dict[str, str], inputs: list[Node]) -> "Writer":
        taken, nodes = {node.nodeid for node in inputs}, {}
        found = await find_nodes(client, list(outputs.values()))
        for name, node in zip(outputs, found, strict=True):
            key = f"opcua.output.{name}={outputs[name]}"
            if node.nodeid in taken:
                raise SoftSensorError(f"{key} is also an input or another output. Give it its own.")
            taken.add(node.nodeid)
            allowed = _TYPES.get(name, _REAL)
            kind = await node.read_data_type_as_variant_type()
            if kind not in (*allowed, _Type.Variant, _Type.Null):
                raise SoftSensorError(f"{key} holds {kind.name}. Name a node of {allowed[0].name}.")
            nodes[name] = node, kind if kind in allowed else allowed[0]
        return cls(client, nodes)

    async def publish(self, output: Output, beat: int | None) -> None:
        """The heartbeat goes last, so it stops if any other write fails."""
        names = [name for name in self.nodes if name != "heartbeat"]
        await self._write(names, output, beat)
        if "heartbeat" in self.nodes and beat is not None:
            await self._write(["heartbeat"], output, beat)

    async def _write(self, names: list[str], output: Output, beat: int | None) -> None:
        if not names:
            return
        nodes = [self.nodes[name][0] for name in names]
        values = [self._data_value(name, output, beat or 0) for name in names]
        codes = await self.client.write_values(nodes, values, raise_on_partial_error=False)
        refused = {
            name: code.name for name, code in zip(names, codes, strict=True) if code.is_bad()
        }
        if "BadWriteNotSupported" in refused.values() and not self.values_only:
            log.warning("The server takes no status codes, so a Bad output is written as NaN.")
            self.values_only = True
            await self._write(names, output, beat)
        elif refused:
            listed = ", ".join(f"opcua.output.{name} ({code})" for name, code in refused.items())
            raise SoftSensorError(f"The server refuses the write to {listed}. Check its rights.")

    def _data_value(self, name: str, output: Output, beat: int) -> ua.DataValue:
        kind, code = self.nodes[name][1], "Good"
        value: Any
        if name == "heartbeat":
            value = bool(beat % 2) if kind == _Type.Boolean else beat % _BEATS + 1
        elif name == "status":
            value = output.status if kind == _Type.String else STATUSES.index(output.status)
        else:
            value, code = output.numbers[_NUMBERS.index(name)], _code(output)
            if self.values_only and code != "Good" and "status" not in self.nodes:
                value = math.nan  # nothing else would tell that it is in doubt
        variant = ua.Variant(float(value) if kind in _REAL else value, kind)
        if self.values_only:
            return ua.DataValue(variant, None)
        return ua.DataValue(variant, ua.StatusCode(code), as_datetime(output.time))  # type: ignore[arg-type]


def _code(output: Output) -> str:
    if output.quality != "bad":
        return "Good" if output.quality == "good" else "UncertainSubNormal"
    return "BadOutOfService" if output.status in ("off", "stopped") else "BadSensorFailure"
