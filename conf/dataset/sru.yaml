# A sulfur recovery unit: 5 flows, with the targets SO2 (default) and H2S (measured).
name: sru
_target_: softsensor.data.public.continuous.sru
