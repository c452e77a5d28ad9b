# The last lab result that is known.
name: last_lab
_target_: softsensor.models.last_lab.LastLab
