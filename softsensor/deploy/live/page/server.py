"""Serves the overview over HTTP. No request changes anything."""

import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import jinja2
import numpy as np
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from softsensor.deploy.live.opcua.access import LOOPBACK
from softsensor.deploy.live.page.metrics import Metrics
from softsensor.deploy.live.page.overview import overview
from softsensor.errors import SoftSensorError, printable

if TYPE_CHECKING:
    from softsensor.deploy.live.service import Service

_ASSETS = Path(__file__).parent / "assets"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(service: "Service", host: str, port: int) -> AsyncIterator[int]:
    """Yields the port, which the system chooses if it is 0."""
    runner = web.AppRunner(_application(service, host), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise SoftSensorError(
                f"Cannot serve the page at {host}:{port} ({error.strerror}). Choose another page."
            ) from error
        port = runner.addresses[0][1]
        log.info("The overview is at http://%s:%d/", f"[{host}]" if ":" in host else host, port)
        yield port
    finally:
        await runner.cleanup()


def _application(service: "Service", host: str) -> web.Application:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True)
    templates.filters |= {"rounded": _rounded, "line": _line, "printable": printable}

    @web.middleware
    async def guard(request: web.Request, handler: Any) -> web.StreamResponse:
        # Else a web site could read a loopback page, by pointing its own name at 127.0.0.1.
        if host in LOOPBACK and urlsplit(f"//{request.host}").hostname not in LOOPBACK:
            raise web.HTTPForbidden(text="Open this page as 127.0.0.1 or localhost.")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def page(_: web.Request) -> web.Response:
        text = templates.get_template("page.html").render(overview(service))
        return web.Response(text=text, content_type="text/html")

    async def as_json(_: web.Request) -> web.Response:
        return web.json_response(overview(service))

    async def metrics(_: web.Request) -> web.Response:
        registry = CollectorRegistry()
        registry.register(Metrics(overview(service)))
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry), headers=headers)

    application = web.Application(middlewares=[guard])
    routes = {"/": page, "/status.json": as_json, "/metrics": metrics}
    application.add_routes([web.get(path, handler) for path, handler in routes.items()])
    application.add_routes([web.static("/assets", _ASSETS)])
    return application


def _rounded(value: float | None, std: float | None) -> str:
    """To the second digit of the standard deviation."""
    if value is None:
        return "–"
    if not std:
        return f"{value:.6g}"
    return f"{value:,.{max(1 - math.floor(math.log10(std)), 0)}f}"


def _line(trend: list[list[Any]]) -> str:
    """An SVG path in a box of 100 by 20. It breaks where there was no value."""
    times = np.array([datetime.fromisoformat(time).timestamp() for time, _ in trend])
    values = np.array([value for _, value in trend], float)
    if not (known := np.isfinite(values)).any():
        return ""
    x = 100 * (times - times.min()) / (np.ptp(times) or 1)
    y = 10 - 18 * (values - (np.nanmax(values) + np.nanmin(values)) / 2) / (
        np.ptp(values[known]) or 1
    )
    starts = np.append(True, ~known[:-1])
    points = zip(starts[known], x[known], y[known], strict=True)
    return "".join(
        f"{'M' if start else 'L'}{a:.1f},{b:.1f}{'h0' * int(start)}" for start, a, b in points
    )
