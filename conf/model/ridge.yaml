# Ridge regression on the current row or on the window, whichever errs less.
defaults:
  - batch: ridge
  - _self_
name: ridge
_target_: softsensor.models.linear.ridge.Ridge
knots: 16  # lags around which each tag is averaged
