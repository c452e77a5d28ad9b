"""The `batch.*` keys."""

from dataclasses import dataclass

from softsensor.data.trajectories import check_predicts
from softsensor.errors import SoftSensorError, unknown_name

VALIDATIONS = ("auto", "kfold", "leave_two_out", "holdout", "campaigns")
ALIGNMENTS = ("auto", "time", "phase", "indicator")
RANGES = {"folds": (2, 1000), "steps": (1, 10_000), "early_stages": (0, 100)}


@dataclass(frozen=True)
class BatchOptions:
    validation: str = "auto"
    folds: int = 10
    share_encoder: bool = False
    alignment: str = "auto"
    steps: int | None = None
    screening: bool = True
    early_stages: int = 9
    least_skill: float = 0.2
    predicts: str = "auto"

    def __post_init__(self) -> None:
        check_predicts(self.predicts)
        for key, known in (("validation", VALIDATIONS), ("alignment", ALIGNMENTS)):
            if getattr(self, key) not in known:
                raise unknown_name(f"batch.{key}", str(getattr(self, key)), known)
        for key, (least, most) in RANGES.items():
            value = getattr(self, key)
            if key == "steps" and value is None:
                continue
            if not isinstance(value, int) or not least <= value <= most:
                raise SoftSensorError(
                    f"batch.{key} is a whole number from {least} to {most}; not {value!r}."
                )
        if not isinstance(self.least_skill, int | float) or not 0 <= self.least_skill < 1:
            raise SoftSensorError(
                f"batch.least_skill is at least 0 and below 1; not {self.least_skill!r}."
            )
