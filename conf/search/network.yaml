# Mirrors the model's keys. Ranges are searched on a log scale; `layers` makes a list of widths.
rate: {low: 1e-3, high: 3e-2}
epochs: {low: 20, high: 400}
network:
  widths: {layers: [2, 4], low: 3, high: 64}
