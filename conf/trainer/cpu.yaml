# The CPU.
name: cpu
_target_: softsensor.training.stacks.Trainer
accelerator: cpu
checkpoint_seconds: 10
