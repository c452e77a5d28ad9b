# A semi-supervised mixture of Student's t distributions, each with a linear regression.
name: sssmm
_target_: softsensor.models.sssmm.Sssmm
components: null  # null: the networks' latent size
iterations: 300
tolerance: 1e-4
prior: 3.0
floor: 1e-3
inputs:
  _target_: softsensor.models.neural.inputs.Inputs
  spans: 12
  most: 40
  whitening: 0.25
