"""Watches whether the issued predictions still track the lab.

An error e at the scale s costs loss(e, s) = 2.5 log(1 + e² / 4s²) + log s, which is its negative
log likelihood under Student's t with 4 degrees of freedom. Each of three CUSUMs,
g = max(0, g + increment), sums the evidence of one fault:

    errors twice their usual size that do not beat a constant by far
    the same beside the last result
    results outside the 95% interval

A sensor that never had any skill raises none of them, so its mean gain on a constant is kept too.
"""

import math
from dataclasses import dataclass

from softsensor.storage import Stored

# Chosen on simulated plants and on the training periods of the public ones. At an alarm level
# of 5, sound sensors begin to raise it.
ALARM = 6.5
_MOST = 2.0  # that one result counts for, so that a typo or a step cannot raise the alarm
_LARGE = 2.0  # times the usual error
_LEAD, _LEAD_IN_ALARM = 3.0, 2.0  # the lead in loss over a baseline that excuses a large error
_MISS, _HIT = 1.6, -0.9  # about the log odds of missing two times in three against one in eight
_USUAL_MEMORY, _SKILL_MEMORY = 200, 60  # results
_PRIOR = 6  # results that the first spread counts for in the usual error
_SKILL_RESULTS = 20  # before the mean gain is judged
_LEAST_SKILL = 0.1  # a smaller gain is under a tenth of the constant's error
_SMALL = 0.5  # an error below this needs no skill: in a calm period, a constant is as good


def loss(error: float, scale: float) -> float:
    return 2.5 * math.log1p((error / scale) ** 2 / 4) + math.log(scale)


def cusum(total: float, evidence: float, weight: float) -> float:
    return min(max(total + weight * _clipped(evidence), 0.0), ALARM)


@dataclass(frozen=True)
class Tracking(Stored, id="tracking"):
    """All on the model's scale, where the training results have the mean 0 and the spread 1."""

    usual: float = 0.0  # the running RMS of the errors, outside alarms
    skill: float = 0.0  # the running mean of the gain in loss on the training mean
    skill_square: float = 0.0  # and of its square
    results: float = 0.0  # independent ones, so far
    cusums: tuple[float, ...] = (0.0, 0.0, 0.0)
    alarm: bool = False  # from when a CUSUM reaches its level until all are back at zero

    @property
    def degraded(self) -> bool:
        if self.alarm or self.results < _SKILL_RESULTS or self.usual < _SMALL:
            return self.alarm
        standard_error = math.sqrt(self.skill_square / min(self.results, 2 * _SKILL_MEMORY))
        return self.skill + 2 * standard_error < _LEAST_SKILL

    def update(
        self,
        value: float,
        issued: float,
        std: float,
        missed: bool,
        baselines: tuple[float, float],
        weight: float,
    ) -> "Tracking":
        """Judges what was issued for this result, beside the constant and last result of the time.

        `weight`, from 0 to 1, is how much of an independent result it is.
        """
        error, usual, results = value - issued, self.usual or std, self.results + weight
        own, lead = loss(error, usual), _LEAD_IN_ALARM if self.alarm else _LEAD
        large = own - loss(error, _LARGE * usual)
        cusums = self.cusums
        if large > 0 or missed or any(cusums):  # else they stay at zero
            evidence = [min(large, own - loss(value - each, usual) + lead) for each in baselines]
            cusums = tuple(map(cusum, cusums, [*evidence, _MISS if missed else _HIT], [weight] * 3))
        alarm = max(cusums) >= ALARM or (self.alarm and max(cusums) > 0)
        gain, rate = _clipped(loss(value, usual) - own), weight / min(results, _SKILL_MEMORY)
        skill = self.skill + rate * (gain - self.skill)
        square = self.skill_square + rate * (gain**2 - self.skill_square)
        if not alarm:
            rate = weight / min(results + _PRIOR, _USUAL_MEMORY)
            usual = math.sqrt(usual**2 + rate * (min(abs(error), 3 * usual) ** 2 - usual**2))
        return Tracking(usual, skill, square, results, cusums, alarm)


def _clipped(evidence: float) -> float:
    return min(max(evidence, -_MOST), _MOST)
