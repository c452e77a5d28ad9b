# The batch paper's autoencoder 2.
_target_: softsensor.models.neural.batch.encoders.Autoencoder
hidden: [977, 231, 48]
latent: 4
rate: 0.002836
epochs: 884
corruption: 0.0
weight_decay: 0.0
