# A blend of unlike models on segment means, weighted by their held-out errors.
_target_: softsensor.models.batch.auto.BatchAuto
draws: 16  # of each Monte Carlo chain; more is slower and a little steadier
