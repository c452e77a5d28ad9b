# Two ridge regressions, two Gaussian processes and boosted trees, blended by out-of-sample errors.
defaults:
  - dynamic_gp@gp
  - batch: auto
  - _self_
name: auto
_target_: softsensor.models.auto.Auto
trees:
  _target_: softsensor.models.trees.Trees
  count: 100
