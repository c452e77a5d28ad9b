# A few gains, dead times and filters, and a bias update: a sensor to type into a control system.
name: formula
_target_: softsensor.models.formula.method.Formula
inputs: 6  # at most
transforms: true  # whether it may use a logarithm or a ratio where that clearly errs less
bias_gain: null  # the share of a lab result's error that the bias takes up; null: chosen
bias_limit: 4.0  # of the bias, in standard deviations of the target
compare: true  # whether to score model=auto too, to show what the formula gives up
