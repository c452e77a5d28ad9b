"""What a continuous sensor may know while it is scored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    name: str = "live"
    feedback: bool = True  # the held-out period's lab results reach the sensor, after their delay
    refit: bool = True  # with feedback: the final sensor is fitted anew to all the data
    paper: bool = False  # the paper's fixed inputs, no scaling, and the model's own spread
