# A simulated distillation column, read every five minutes.
name: column
_target_: softsensor.data.simulated.column.load
rows: 6000
seed: 0  # of the plant; the top-level seed is the model's
lab_every: 24  # rows
