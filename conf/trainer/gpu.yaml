# One CUDA GPU.
name: gpu
_target_: softsensor.training.stacks.Trainer
accelerator: gpu
checkpoint_seconds: 10
