# Partial least squares on the current row or on the window, whichever errs less.
defaults:
  - batch: pls
  - _self_
name: pls
_target_: softsensor.models.linear.pls.Pls
knots: 16  # lags around which each tag is averaged
most_components: 20
