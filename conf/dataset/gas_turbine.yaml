# A gas turbine, hourly for five years: 9 tags, with the targets NOX (default) and CO (measured).
name: gas_turbine
_target_: softsensor.data.public.continuous.gas_turbine
