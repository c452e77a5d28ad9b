# A small denoising autoencoder, which a few dozen batches can train.
_target_: softsensor.models.neural.batch.encoders.Autoencoder
hidden: [32]
latent: 6
rate: 0.01
epochs: 300
corruption: 0.5
weight_decay: 0.5
