# Simulated fed-batch runs with faults, sampled as they run: target=Biomass, Titre or Sugar.
name: fermenter
_target_: softsensor.data.simulated.fermenter.fermenter
batches: 20
seed: 0
