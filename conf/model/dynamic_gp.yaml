# A Gaussian process that learns each tag's relevance, dead time and response.
name: dynamic_gp
_target_: softsensor.models.dynamic_gp.DynamicGp
