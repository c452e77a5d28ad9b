"""Publishes to the nodes that are named for output. Nothing else in softsensor writes to one."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from asyncua import ua
from asyncua.common.ua_utils import get_base_data_type

from softsensor.deploy.live.engines.base import NUMBERS, STATUSES, Output
from softsensor.deploy.live.opcua.session import Session, as_datetime, good_value
from softsensor.errors import SoftSensorError
from softsensor.sensor.explanation.ahead import AHEAD

_Type, _Id, _Codes = ua.VariantType, ua.ObjectIds, ua.StatusCodes
_REAL = (_Type.Double, _Type.Float)
_UNSIGNED = (_Type.UInt32, _Type.Byte, _Type.UInt16, _Type.UInt64)
_SIGNED = (_Type.Int32, _Type.SByte, _Type.Int16, _Type.Int64)
_NUMERIC = (*_SIGNED, *_UNSIGNED, *_REAL)
# What each output can be written as, the best first. The others are `_REAL`.
_TYPES = {
    "status": (_Type.String, *_NUMERIC),
    "heartbeat": (*_NUMERIC, _Type.Boolean),
    "batch": (_Type.String,),
}
_ABSTRACT = {  # what a node of each abstract type takes
    _Id.BaseDataType: tuple(_Type),
    _Id.Number: _NUMERIC,
    _Id.Integer: _SIGNED,
    _Id.UInteger: _UNSIGNED,
    _Id.Enumeration: (_Type.Int32,),
}
_RIGHTS = ("BadUserAccessDenied", "BadNotWritable")
_BEATS = 100  # the heartbeat counts up to this, which fits every type, and starts again


@dataclass(eq=False)
class _Target:
    name: str
    node: ua.NodeId
    kind: ua.VariantType
    values_only: bool = False  # many servers take no status code or time from a client
    limits: tuple[float, ...] | None = None  # its range, once it has refused a value


class Writer:
    """The output nodes of one sensor."""

    def __init__(self, session: Session, targets: list[_Target], log: logging.Logger) -> None:
        self.session, self.log = session, log
        self.targets = [target for target in targets if target.name != "heartbeat"]
        self.heartbeat = next((target for target in targets if target.name == "heartbeat"), None)
        self.nodes = {target.node for target in targets}
        self.has_status = any(target.name == "status" for target in targets)
        self.refusal = ""  # of the last output

    @classmethod
    async def open(
        cls,
        session: Session,
        outputs: dict[str, str],
        taken: Collection[ua.NodeId],
        log: logging.Logger,
    ) -> Self:
        """`taken` are the nodes that any sensor reads, or that another writes."""
        nodes, targets = await session.find(outputs.values()), []
        types = await session.read(nodes, ua.AttributeIds.DataType)
        for name, node, declared in zip(outputs, nodes, types, strict=True):
            key, allowed = f"opcua.output.{name}={outputs[name]}", _TYPES.get(name, _REAL)
            if node in taken or nodes.count(node) > 1:
                raise SoftSensorError(f"{key} is also an input or another output. Give it its own.")
            data_type = session.client.get_node(good_value(declared) or _Id.BaseDataType)
            base: Any = (await get_base_data_type(data_type)).nodeid.Identifier
            takes = _ABSTRACT.get(base) or (_Type(base),)
            if not (kinds := [kind for kind in allowed if kind in takes]):
                holds = ua.ObjectIdNames[base]
                raise SoftSensorError(f"{key} holds {holds}. Name a node of {allowed[0].name}.")
            targets.append(_Target(name, node, kinds[0]))
        return cls(session, targets, log)

    def data_value(self, target: _Target, output: Output, beat: int) -> ua.DataValue:
        value: Any
        code = _Codes.Good
        if target.name == "heartbeat":
            value = bool(beat % 2) if target.kind == _Type.Boolean else beat % _BEATS + 1
        elif target.name == "status":
            value = output.status if target.kind == _Type.String else STATUSES.index(output.status)
        elif target.name == "batch":
            value = output.batch
        else:
            value, code = _number(target.name, output)
            if target.values_only and code != _Codes.Good and not self.has_status:
                value = math.nan  # nothing else would tell that it is in doubt
        return _data_value(target, value, code, output)

    async def mend(self, target: _Target, output: Output, beat: int, code: ua.StatusCode) -> None:
        """Tries what else a node that has refused a write might take, or sets `refusal`."""
        if code.value == _Codes.BadWriteNotSupported and not target.values_only:
            if not any(each.values_only for each in self.targets):
                self.log.warning("The server takes no status codes, so a Bad output is NaN.")
            target.values_only = True
            (code,) = await self.session.write(
                [(target.node, self.data_value(target, output, beat))]
            )
        if code.value == _Codes.BadOutOfRange:
            # An old prediction that looks good must stop the heartbeat. No other output does.
            if await self._mark_out_of_range(target, output) or target.name != "prediction":
                return
            self.refusal = "The prediction is outside the range of its node. Widen that range."
        elif code.is_bad():
            mend = "Check its rights." if code.name in _RIGHTS else code.doc
            self.refusal = (
                f"The server refuses the write to opcua.output.{target.name} ({code.name}). {mend}"
            )

    async def _mark_out_of_range(self, target: _Target, output: Output) -> bool:
        """Writes the nearest limit as Uncertain, or else marks the node's old value as Bad."""
        if target.limits is None:
            target.limits = await self._limits(target)
            self.log.warning(
                "The node of opcua.output.%s refuses a value outside its range (BadOutOfRange). "
                "Widen that range. The other outputs go on.",
                target.name,
            )
        if target.name not in (*NUMBERS, *AHEAD):
            return False
        value, code = _number(target.name, output)
        if target.values_only:
            value = math.nan
        elif target.limits and output.quality != "bad":
            value = min(max(value, target.limits[0]), target.limits[1])
            code = _Codes.UncertainEngineeringUnitsExceeded
        else:
            (old,) = await self.session.read([target.node])
            value = old.to_python() or (target.limits or (0,))[0]
            code = code if output.quality == "bad" else _Codes.BadOutOfRange
        pair = target.node, _data_value(target, value, code, output)
        return not (await self.session.write([pair]))[0].is_bad()

    async def _limits(self, target: _Target) -> tuple[float, ...]:
        """Where the node states them."""
        for name in ("InstrumentRange", "EURange"):
            try:
                child = await self.session.client.get_node(target.node).get_child(f"0:{name}")
                if isinstance(limits := await child.read_value(), ua.Range):
                    return limits.Low, limits.High
            except ua.UaStatusCodeError:
                continue
        return ()


async def publish(session: Session, jobs: Sequence[tuple[Writer, Output, int | None]]) -> None:
    """Writes each sensor's output. Its heartbeat goes last, so it stops if a write is refused."""

    async def write(items: list[tuple[Writer, _Target, Output, int]]) -> None:
        codes = await session.write(
            (target.node, writer.data_value(target, output, beat))
            for writer, target, output, beat in items
        )
        for (writer, *rest), code in zip(items, codes, strict=True):
            if code.is_bad():
                await writer.mend(*rest, code)  # type: ignore[arg-type, call-arg]

    for writer, _, _ in jobs:
        writer.refusal = ""
    await write(
        [(writer, each, output, 0) for writer, output, _ in jobs for each in writer.targets]
    )
    await write(
        [
            (writer, writer.heartbeat, output, beat)
            for writer, output, beat in jobs
            if writer.heartbeat and beat is not None and not writer.refusal
        ]
    )


def _data_value(target: _Target, value: Any, code: int, output: Output) -> ua.DataValue:
    variant = ua.Variant(float(value) if target.kind in _REAL else value, target.kind)
    if target.values_only:
        return ua.DataValue(variant, None)
    return ua.DataValue(variant, ua.StatusCode(code), as_datetime(output.time))  # type: ignore[arg-type]


def _number(name: str, output: Output) -> tuple[float, int]:
    """With its status code. After a restart, `ahead` has no value until the next prediction."""
    value = (*output.numbers, *output.ahead)[(*NUMBERS, *AHEAD).index(name)]
    is_late = math.isnan(value) and output.quality != "bad"
    return value, _Codes.BadWaitingForInitialData if is_late else _code(output)


def _code(output: Output) -> int:
    if output.quality != "bad":
        return _Codes.Good if output.quality == "good" else _Codes.UncertainSubNormal
    is_idle = output.status in ("off", "stopped")
    return _Codes.BadOutOfService if is_idle else _Codes.BadSensorFailure
