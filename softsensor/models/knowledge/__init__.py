"""Makes a model keep what an engineer knows: required inputs, dead times and signs."""
