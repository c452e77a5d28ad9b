# The mean of the lab results.
_target_: softsensor.models.mean.Mean
