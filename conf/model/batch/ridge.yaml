# Ridge regression on each tag's mean over equal stretches of the batch.
_target_: softsensor.models.batch.baselines.SegmentRidge
segments: 10
