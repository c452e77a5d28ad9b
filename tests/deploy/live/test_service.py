"""Many sensors in one service, lab results from files, and the page, on 127.0.0.1."""

import asyncio
import json
import logging
import os
import re
import threading
from collections import Counter

import pytest

pytest.importorskip("asyncua")

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

import softsensor
from scripts.plant_server import until
from softsensor import SoftSensorError
from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.engines.base import Sample
from softsensor.deploy.live.live_sensor import LiveSensor
from softsensor.deploy.live.opcua.access import PASSWORD
from tests.deploy.live.bench import beats, running
from tests.report.test_browser import CHROMIUM, QUIET

AWKWARD = '<img src=x onerror="alert(1)"> {{ 7*7 }}'
WAIT = 60_000  # milliseconds for the page to change, on a busy machine


async def plant_of(bench, **more):
    """Two sensors that work, and four that each fail in their own way."""
    for name in ("twin", "locked"):
        node = await bench.server.add(name, f"ns=2;s=Soft.{name}")
        await node.set_writable(name == "twin")
    keys = bench.keys()
    outputs = {key: keys.pop(key) for key in list(keys) if "output" in key}
    sensors = {
        "absent": {"sensor": bench.out / "absent.safetensors"},
        "lost": {"opcua.node.pressure": "ns=2;s=Nowhere"},
        "c4": outputs,
        "locked": {"opcua.output.prediction": "ns=2;s=Soft.{sensor}"},
        "rival": {"opcua.output.prediction": "ns=2;s=Soft.prediction"},
        AWKWARD: {"opcua.output.prediction": "ns=2;s=Soft.twin", **more},
    }
    await bench.play(0, 1, wait=False)
    return keys | {"sensors": sensors, "page": "0"}


def test_sensors_share_one_read_and_none_stops_another(serve, plant, tmp_path, monkeypatch):
    monkeypatch.setenv(PASSWORD, "sésame")
    successor = tmp_path / "next.safetensors"
    softsensor.fit(plant[0], plant[2], target="C4", model="mean", score=False).save(successor)

    async def scenario(bench):
        service, reads = bench.server.server.iserver.attribute_service, []
        read = service.read

        def counted(asked, **keys):
            reads.append(asked.NodesToRead)
            return read(asked, **keys)

        service.read = counted
        (tmp_path / "lab").mkdir()
        async with running(await plant_of(bench, lab=tmp_path / "lab")) as live:
            assert await bench.play(0, 12) == pytest.approx(bench.expected[:12])
            bench.lab[:1].to_csv(tmp_path / "lab" / "monday.csv", index_label="sampled")
            twin = live.sensors[-1]
            await until(lambda: twin.folder.states["publishing"].inbox.pending)
            assert await bench.play(12, 15) == pytest.approx(bench.expected[12:15])
            assert bench.value("twin") == pytest.approx(bench.expected[14])
            assert len(bench.server.server.bserver.clients) == 1
            counts = Counter(each.NodeId for each in max(reads[-5:], key=len))
            assert set(counts.values()) == {1} and len(counts) == len(bench.sensor.tags) + 2

            roles = await asyncio.to_thread(softsensor.handover, twin.folder.path, to=successor)
            assert roles.publishing[1] == str(successor) and not roles.waiting
            with pytest.raises(SoftSensorError, match="no variable 'i=987654'"):
                keys = {"shadow": bench.file, "nodes": {"pressure": "i=987654"}}
                await asyncio.to_thread(softsensor.handover, twin.folder.path, **keys)
            assert await bench.play(15, 17) == pytest.approx(bench.expected[15:17])
            assert bench.value("twin") != pytest.approx(bench.expected[16])

            async with aiohttp.ClientSession(f"http://127.0.0.1:{live.page_port}") as web:
                texts = [
                    await (await web.get(path)).text() for path in ("/status.json", "/metrics", "/")
                ]
                assert (await web.post("/")).status == 405
                assert (await web.get("/", headers={"Host": "other.invalid"})).status == 403
            assert not any("sésame" in text or "s\\u00e9same" in text for text in texts)
            shown = {each["name"]: each for each in json.loads(texts[0])["sensors"]}
            problems = {
                "absent": "no run",
                "lost": "Nowhere",
                "locked": "rights",
                "rival": "its own",
            }
            assert all(part in shown[name]["problem"] for name, part in problems.items())
            assert [name for name in shown if shown[name]["publishing"]] == ["c4", AWKWARD]
            c4 = shown["c4"]
            assert c4["prediction"] == bench.value("prediction") == c4["trend"][-1][1]
            assert (c4["health"], c4["last_result"]["value"]) == (
                "healthy",
                bench.lab["C4"].iloc[0],
            )
            metrics = {
                family.name: family.samples for family in text_string_to_metric_families(texts[1])
            }
            values = {
                each.labels["sensor"]: each.value for each in metrics["softsensor_prediction"]
            }
            assert values["c4"] == c4["prediction"] and values[AWKWARD] == bench.value("twin")

            await bench.server.add("found", "ns=2;s=Nowhere")
            await until(lambda: live.beats[live.sensors[1]])
        assert bench.results(AWKWARD) == bench.results("c4") == [[bench.lab["C4"].iloc[0], "used"]]

        stop, keys = threading.Event(), bench.keys() | {"out": tmp_path / "python"}
        call = asyncio.create_task(asyncio.to_thread(softsensor.run, keys, stop=stop, level=0.5))
        await until(lambda: bench.value("status") != "stopped" or call.done())
        stop.set()
        await call
        assert bench.value("status") == "stopped"

    serve(scenario)


@pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on PATH")
def test_the_page_follows_the_sensors_in_a_browser(serve):
    browsing = pytest.importorskip("playwright.async_api")

    async def scenario(bench):
        async with browsing.async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
            page, faults = await browser.new_page(viewport={"width": 390, "height": 800}), []
            page.on("console", lambda message: faults.append(message.text))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog))
            async with running(await plant_of(bench)) as live:
                await beats(live)
                await page.goto(f"http://127.0.0.1:{live.page_port}/")
                rows = page.locator("tbody tr")
                assert await rows.count() == 6 and not await page.locator("img").count()
                assert AWKWARD in await rows.last.inner_text()
                assert await page.evaluate("document.documentElement.scrollWidth") <= 390
                await bench.play(1, 14)
                trend = browsing.expect(rows.nth(2).locator("path"))  # one line to each new row
                await trend.to_have_attribute("d", re.compile("^[^L]*(L[^L]*){13}$"), timeout=WAIT)
                assert f"{bench.lab['C4'].iloc[0]:.6g}" in await rows.nth(2).inner_text()
                cells = await rows.nth(2).locator("td").all_inner_texts()
                assert float(cells[0].split()[0]) == pytest.approx(bench.expected[13], abs=0.01)
                assert (cells[2].strip(), cells[5]) == ("ok", "healthy")
                assert faults == [] and await page.locator("#lost").is_hidden()
            await browsing.expect(page.locator("#lost")).to_be_visible(timeout=WAIT)

    serve(scenario)


def test_a_lab_file_is_followed_through_its_rewrites(plant, sensor_file, tmp_path, caplog):
    file, new, stamps = tmp_path / "lims.csv", plant[1], iter(range(10**9, 2 * 10**9))
    keys = {"sensor": sensor_file, "out": tmp_path / "live", "opcua.nodes": "{tag}", "lab": file}
    keys |= {"timezone": "Europe/Berlin", "lab_where": "Point=Top", "opcua.period": "1ms"}
    live, rows = LiveSensor(read_config(keys)[1][0]), iter(new[50:].iterrows())
    live.open()
    times = new.index[[0, 24, 48, 290]].tz_convert("Europe/Berlin").strftime("%d.%m.%Y %H:%M")

    def poll(time, row):
        live.poll(time.value, {tag: Sample(time.value, value) for tag, value in row.items()})

    async def receipts(content):
        """Those that follow once the file holds this."""
        file.unlink(missing_ok=True)
        if isinstance(content, list):
            lines = [
                f"{at};Top;{value}\n{at};Bottom;0,1\n"
                for at, value in zip(times, content, strict=False)
            ]
            content = "Sampled;Point;C4\n" + "".join(lines)
        if content is not None:
            file.write_text(content)
            os.utime(file, (next(stamps),) * 2)
        (tmp_path / "live/lab.csv").write_text("sampled,value,receipt\n")
        for _ in range(6):
            poll(*next(rows))
            await (live.lab_files.looking or asyncio.sleep(0.006))
        return [
            tuple(line.split(",")[1:])
            for line in (tmp_path / "live/lab.csv").read_text().split()[1:]
        ]

    async def scenario():
        for time, row in new[:50].iterrows():
            poll(time, row)
        texts = [f"{value:.2f}".replace(".", ",") for value in plant[3]["C4"][:3]]
        used = [(f"{float(text.replace(',', '.'))}", "used") for text in texts]
        assert await receipts(None) == [] and "There is no file" in live.lab_files.problem
        assert await receipts(texts[:2]) == used[:2] and not live.lab_files.problem
        for broken in (None, "", "Sampled;Po", texts[:1], texts[:2]):
            assert await receipts(broken) == []
        assert await receipts([*texts, "4,0"]) == used[2:]  # the last is not sampled yet
        assert await receipts([texts[0], "", texts[2]]) == [(used[1][0], "withdrawn")]
        assert await receipts([texts[0], "", texts[2] + "1"]) == [
            (f"{float(texts[2].replace(',', '.') + '1')}", "used")
        ]

    with caplog.at_level(logging.WARNING):
        asyncio.run(scenario())
    assert (
        len(live.engines["publishing"].sensor.corrector.feedback.times)
        == len(softsensor.load(sensor_file).core.corrector.feedback.times) + 2
    )
