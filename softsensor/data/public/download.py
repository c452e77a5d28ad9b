"""Public data files: found under SOFTSENSOR_DATA, or fetched once into the cache."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from softsensor.errors import SoftSensorError

GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class PublicFile:
    name: str  # its path under the data folder
    url: str
    sha256: str

    def fetch(self) -> Path:
        cache = platformdirs.user_cache_path("softsensor")
        folder = Path(os.environ.get("SOFTSENSOR_DATA") or cache)
        for path in (folder / self.name, cache / self.name):
            if path.exists():
                if hashlib.sha256(path.read_bytes()).hexdigest() != self.sha256:
                    raise SoftSensorError(
                        f"{path} is corrupt: its checksum is wrong. Replace it with {self.url}"
                    )
                return path
        import pooch  # only a download needs it, and it is slow to import

        path = cache / self.name
        pooch.get_logger().setLevel("WARNING")
        try:
            return Path(pooch.retrieve(self.url, self.sha256, path.name, path.parent))
        except (OSError, ValueError) as error:
            raise SoftSensorError(
                f"{self.name} is missing and could not be downloaded ({type(error).__name__}). "
                f"Fetch {self.url} and save it as {folder / self.name}, or set SOFTSENSOR_DATA "
                "to a folder that has it."
            ) from error
