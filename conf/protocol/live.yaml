# The held-out period is replayed in plant order. Each lab result arrives after its delay.
_target_: softsensor.evaluation.protocol.Protocol
name: live
feedback: true
refit: true  # after scoring, fit the saved sensor anew to all the data
