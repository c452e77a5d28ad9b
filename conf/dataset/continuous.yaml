# Your own historian and lab files: process=historian.csv lab=lab.csv target=C4
name: continuous
_target_: softsensor.io.continuous.load
