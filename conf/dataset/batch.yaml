# Your own batch files: process=trends.csv lab=quality.csv batch_id=Batch target=Viscosity
name: batch
_target_: softsensor.io.batch.load
