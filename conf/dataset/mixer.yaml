# Simulated batch mixing: 30 batches to train on, 16 of a later season, 11 of another product.
name: mixer
_target_: softsensor.data.simulated.mixer.mixer
seed: 0
