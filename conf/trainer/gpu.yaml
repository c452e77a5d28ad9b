# One CUDA GPU.
name: gpu
_target_: softsensor.training.trainer.Trainer
accelerator: gpu
checkpoint_seconds: 10
capture: true  # false: every step runs eagerly
