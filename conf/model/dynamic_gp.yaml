# A Gaussian process that learns each tag's relevance, dead time and response.
name: dynamic_gp
_target_: softsensor.models.gp.dynamic.DynamicGp
most_tags: 16  # more are screened down to this many
kernel_labels: 500  # that the kernel is fitted to; the weights use up to 20,000
iterations: 40
landmarks: 256  # inducing points of the nonlinear part
basis: 48  # directions in which lab feedback goes on teaching the weights
