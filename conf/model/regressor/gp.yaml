# A Gaussian process with a Matérn 5/2 kernel. Adam fits its marginal likelihood.
_target_: softsensor.models.gp.exact.Gp
rate: 0.3
epochs: 80
