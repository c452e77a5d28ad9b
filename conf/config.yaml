# The keys that describe the data (process, lab, target, ...) come from DataOptions.
defaults:
  - data_options
  - _self_
  - dataset: column
  - model: auto
  - protocol: live
  - batch: default
  - trainer: auto

label_fraction: 1.0
seed: 0
members: null  # short for model.members
workers: null  # processes of a sweep; null: one for each core
