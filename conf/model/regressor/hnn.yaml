# A heteroscedastic noise network.
_target_: softsensor.models.neural.batch.hnn.Hnn
hidden: [31, 3]
rate: 0.0125
epochs: 160
