# An industrial dryer: 59 batches, 11 tags, initial chemistry. The target is SolventConc.
name: fmc_dryer
_target_: softsensor.data.public.batch.fmc_dryer
