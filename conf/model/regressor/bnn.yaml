# A Bayesian network. For J latent variables, null means the paper's: [2J, 2] and 100 + 50J.
_target_: softsensor.models.neural.batch.bnn.Bnn
hidden: null
epochs: null
rate: 0.01
kl_weight: 0.1  # 1 is the plain ELBO
