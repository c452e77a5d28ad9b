# A blend of unlike models on segment means, weighted by their held-out errors.
_target_: softsensor.models.batch.auto.Auto
