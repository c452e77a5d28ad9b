# The CPU.
name: cpu
_target_: softsensor.training.trainer.Trainer
accelerator: cpu
checkpoint_seconds: 10
capture: true  # false: every step runs eagerly
