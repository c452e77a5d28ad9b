# A few unlike models, blended by their out-of-sample errors.
defaults:
  - batch: auto
  - _self_
name: auto
_target_: softsensor.models.auto.Auto
