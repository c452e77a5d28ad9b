# For comparison with the published tables: their fixed inputs, no scaling, the model's own spread.
_target_: softsensor.evaluation.protocol.Protocol
name: paper
feedback: false
paper: true
