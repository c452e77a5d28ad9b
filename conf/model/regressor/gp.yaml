# A Gaussian process with a Matérn 5/2 kernel. GPyTorch fits it by marginal likelihood, with Adam.
_target_: softsensor.models.gp.exact.Gp
rate: 0.3
epochs: 80
