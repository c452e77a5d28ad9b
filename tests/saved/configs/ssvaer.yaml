# softsensor train dataset=sru model=ssvaer protocol=paper model.epochs=7 model.network.kl_weight=0.5 trainer=cpu
label_fraction: 1.0
seed: 0
dataset:
  name: sru
  _target_: softsensor.data.benchmarks.sru
model:
  _target_: softsensor.models.ensemble.Ensemble
  members: 1
  weighting: equal
  epochs: 7
  most_steps: null
  warmup_share: 0.2
  rate: 0.01
  least_rate: 0.0001
  batch_size: 200
  weight_decay: 0.0
  inputs:
    _target_: softsensor.models.inputs.Inputs
    spans: 12
    most: 40
    whitening: 0.25
  network:
    widths: null
    _target_: softsensor.models.ssvaer.Ssvaer
    learnt_variance: false
    reconstruction_weight: 1.0
    kl_weight: 0.5
    kl_warmup: 0
    variation_weight: 1.0
    entropy_weight: 1.0
    linear_skip: false
  name: ssvaer
protocol:
  _target_: softsensor.evaluation.protocol.Protocol
  name: paper
  feedback: false
  paper: true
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
  name: cpu
  _target_: softsensor.training.stacks.Trainer
  accelerator: cpu
  checkpoint_seconds: 10
