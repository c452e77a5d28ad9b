# How batches are prepared and scored.
_target_: softsensor.sensor.batch.options.BatchOptions
predicts: auto        # final, or trajectory (every row); auto: that, if results span each batch
validation: auto      # kfold, leave_two_out, holdout or campaigns; auto goes by the data
folds: 10
share_encoder: false  # one preparation and encoder for all folds: fast, and optimistic
alignment: auto       # time, phase or indicator; auto: the indicator, else phases, else time
steps: null           # the most steps of an aligned batch; null: 200, or down to 48 for a large set
screening: true       # an encoder sees only the sensors and regions that PLS finds important
early_stages: 9       # models for a running batch, evenly spread over it; 0: none
least_skill: 0.2      # the share of variance that a stage must explain before it predicts
