# softsensor train dataset=mixer model=mpls_gp model/regressor=bnn model.regressor.rate=0.02 batch.folds=3
label_fraction: 1.0
seed: 0
dataset:
  name: mixer
  _target_: softsensor.data.mixer.mixer
  seed: 0
model:
  encoder:
    _target_: softsensor.models.batch.encoders.PlsEncoder
    latent: 3
  regressor:
    _target_: softsensor.models.batch.bnn.Bnn
    hidden: null
    epochs: null
    rate: 0.02
    kl_weight: 0.1
  name: mpls_gp
  _target_: softsensor.models.batch.latent.LatentModel
  members: 5
protocol:
  _target_: softsensor.evaluation.protocol.Protocol
  name: live
  feedback: true
  refit: true
batch:
  _target_: softsensor.sensor.batch.options.BatchOptions
  validation: auto
  folds: 3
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
