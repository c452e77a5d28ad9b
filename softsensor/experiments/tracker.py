"""Hears how a sweep's jobs are getting on."""


class Tracker:
    """Keeps each finished job's error, or None, by its folder. It shows nothing."""

    def __init__(self) -> None:
        self.errors: dict[str, str | None] = {}

    def progress(self, folders: list[str], name: str, share: float) -> None:
        """These jobs have trained this share of their networks."""

    def finished(self, folder: str, error: str | None) -> None:
        self.errors.setdefault(folder, error)
