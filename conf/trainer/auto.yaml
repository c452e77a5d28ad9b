# A GPU if there is one, else the CPU.
name: auto
_target_: softsensor.training.stacks.Trainer
accelerator: auto
checkpoint_seconds: 10
