# softsensor train dataset.rows=800 model.gp.iterations=4 model.gp.landmarks=20
label_fraction: 1.0
seed: 0
dataset:
  name: column
  _target_: softsensor.data.column.load
  rows: 800
  seed: 0
  lab_every: 24
model:
  gp:
    name: dynamic_gp
    _target_: softsensor.models.dynamic_gp.DynamicGp
    most_tags: 16
    kernel_labels: 500
    iterations: 4
    landmarks: 20
    basis: 48
  batch:
    _target_: softsensor.models.batch.auto.Auto
    draws: 16
  name: auto
  _target_: softsensor.models.auto.Auto
  trees:
    _target_: softsensor.models.trees.Trees
    count: 100
protocol:
  _target_: softsensor.evaluation.protocol.Protocol
  name: live
  feedback: true
  refit: true
batch:
  _target_: softsensor.sensor.batch.options.BatchOptions
  validation: auto
  folds: 10
  share_encoder: false
  alignment: auto
  steps: 200
  screening: true
  early_stages: 9
  least_skill: 0.2
trainer:
  name: auto
  _target_: softsensor.training.stacks.Trainer
  accelerator: auto
  checkpoint_seconds: 10
