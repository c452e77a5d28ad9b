# The batch paper's autoencoder 1.
_target_: softsensor.models.neural.batch.encoders.Autoencoder
hidden: [1404, 94, 50]
latent: 16
rate: 0.001477
epochs: 782
corruption: 0.0
weight_decay: 0.0
