# Mirrors the model's keys. Ranges are searched on a log scale; `layers` makes a list of widths.
encoder:
  hidden: {layers: [1, 3], low: 8, high: 256}
  latent: {low: 2, high: 16}
  rate: {low: 1e-3, high: 3e-2}
  epochs: {low: 50, high: 800}
regressor:
  hidden: {layers: [1, 2], low: 2, high: 48}
  rate: {low: 2e-3, high: 5e-2}
  epochs: {low: 50, high: 600}
