# A simulated styrene-butadiene reactor: 53 batches, 9 tags. The target is composition,
# particle_size, branching, cross_linking or polydispersity.
name: sbr
_target_: softsensor.data.public.batch.sbr
