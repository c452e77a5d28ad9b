import asyncio

import pytest


@pytest.fixture
def serve(plant, sensor, sensor_file, tmp_path):
    """Runs a scenario with a `Bench`."""
    pytest.importorskip("asyncua")
    from scripts.plant_server import PlantServer
    from tests.deploy.live.bench import Bench

    def serve(scenario, server=None, prepare=None):
        async def main():
            played = PlantServer(server)
            await played.build(sensor.tags)
            if prepare:
                await prepare(played)
            await played.start()
            try:
                await scenario(Bench(played, plant, sensor, sensor_file, tmp_path))
            finally:
                await played.stop()

        asyncio.run(main())

    return serve
