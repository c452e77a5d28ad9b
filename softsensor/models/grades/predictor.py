"""A model that all grades share, with each grade's own level and gains around it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.models.task import Predictor, expand
from softsensor.storage import Stored

_UNSEEN_TRANSITION = 0.25  # of an unseen level's variance: as for a known one that far away


@dataclass(frozen=True, eq=False)
class OperatingPoints(Stored, id="operating_points"):
    """Where each grade holds the tags. The shared model sees the departures from there."""

    centres: Tensor  # grades x tags; the last row is for grades that training did not see
    scale: Tensor  # (tags,)
    low: Tensor  # the usual range of the departures, (tags,)
    high: Tensor

    def away(self, readings: Tensor, numbers: Tensor) -> Tensor:
        """The departures of readings (... x tags), given the grades' numbers (...)."""
        return (readings - self.centres[numbers.clamp(max=len(self.centres) - 1)]) / self.scale

    def departures(self, readings: Tensor, numbers: Tensor) -> Tensor:
        """The same, but an unseen grade's stay within the range that the shared model knows."""
        away = self.away(readings, numbers)
        inside = away.maximum(self.low).minimum(self.high)
        return torch.where(numbers[..., None] < len(self.centres) - 1, away, inside)


@dataclass(frozen=True, eq=False)
class GradedPredictor(Stored, id="graded_predictor"):
    """mean = f(d) + Σ linear × (x - scale d) + Σ_g s_g (level_g + gains_g · z) + Σ_t bends

    x is the window of readings and d its departures. s_g is the share of grade g in what now
    leaves the plant, the sum of `response` over its rows. z holds f(d), then some tags' responses.

    A window's last column holds each row's grade, as a number. The trained grades come first. Then
    come spare places, for the grades that lab results teach later. A larger number has no place.
    """

    shared: Predictor  # f
    points: OperatingPoints
    linear: Tensor  # window x tags
    response: Tensor  # (window,)
    filters: Tensor  # window x features, which give z from `filtered_tags`
    filtered_tags: Tensor
    levels: Tensor  # (places,)
    gains: Tensor  # places x (1 + features)
    bends: Tensor  # window x (trained + 1), by each row's grade; zero in sum outside transitions
    # The gains that lab results go on teaching: each one's place, feature and standard deviation.
    learnt_places: Tensor
    learnt_features: Tensor
    learnt_spreads: Tensor
    means: Tensor  # (places + 1,): each grade's usual result
    unseen_variance: float  # of an unseen grade's level
    transition_share: float  # of the variance of a window's `means`, which a transition adds

    @property
    def trained(self) -> int:
        return len(self.points.centres) - 1

    @property
    def latent_map(self) -> Tensor | None:
        return getattr(self.shared, "latent_map", None)

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        return self.expand(windows)[:2]

    def expand(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        readings, numbers = windows[..., :-1], windows[..., -1].long()
        moved, shares = self.points.departures(readings, numbers), self.shares(windows)
        mean, variance, basis = expand(self.shared, moved)
        responses = filtered(self.points.away(readings, numbers), self.filters, self.filtered_tags)
        z = torch.cat([mean[:, None], responses], dim=1)
        mean = mean + (readings - moved * self.points.scale).flatten(1) @ self.linear.flatten()
        mean = mean + shares @ self.levels + (shares @ self.gains * z).sum(dim=1)
        places = numbers.clamp(max=self.trained) + torch.arange(len(self.bends)) * (
            self.trained + 1
        )
        mean = mean + self.bends.flatten()[places].sum(dim=1)
        own = shares.index_select(1, self.learnt_places) * z.index_select(1, self.learnt_features)
        return mean, variance, torch.cat([basis, own * self.learnt_spreads], dim=1)

    def rows_until(self, share: float) -> int:
        """From a change of grade until this share of it has come."""
        return int((self.response.flip(0).cumsum(0) < share).sum())

    def shares(self, windows: Tensor) -> Tensor:
        """s, cases x places."""
        return grade_shares(windows[..., -1], self.response, len(self.levels))

    def change_variance(self, windows: Tensor) -> Tensor:
        """What a transition adds to the error's variance, and what a grade with no place does."""
        places = len(self.levels)
        numbers = windows[..., -1].long().clamp(max=places)
        other = (numbers != numbers[:, -1:]).float()
        unseen = ((numbers >= self.trained) | (numbers[:, -1:] >= self.trained)).float()
        left = other * unseen @ self.response
        spread = transition_spread(self.means[numbers], self.response)
        spread = spread + _UNSEEN_TRANSITION * self.unseen_variance * left
        placeless = (numbers == places).float()
        lost = (placeless @ self.response).maximum(placeless[:, -1])
        return self.transition_share * spread + self.unseen_variance * lost


def grade_shares(numbers: Tensor, response: Tensor, count: int) -> Tensor:
    """Cases x count, from each row's grade (cases x window)."""
    return (numbers[:, None] == torch.arange(count)[:, None]).to(response.dtype) @ response


def filtered(windows: Tensor, filters: Tensor, tags: Tensor) -> Tensor:
    """Cases x features: each is one tag's window times one column of the filters."""
    return (windows.index_select(2, tags) * filters).sum(dim=1)


def transition_spread(means: Tensor, response: Tensor) -> Tensor:
    """How much of a transition is still to come, squared, from each row's level (cases x window).

    It is the variance of the levels under a weight of one half for the newest row, and one half
    for the `response`.
    """
    away = means - means[:, -1:]
    return (away * away) @ response / 2 - (away @ response / 2) ** 2
