# No lab result of the held-out period reaches the sensor.
_target_: softsensor.evaluation.protocol.Protocol
name: frozen
feedback: false
