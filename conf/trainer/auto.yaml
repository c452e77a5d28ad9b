# A GPU if there is one, else the CPU.
name: auto
_target_: softsensor.training.trainer.Trainer
accelerator: auto
checkpoint_seconds: 10
capture: true  # false: every step runs eagerly
