"""The batch sensor: fitting, early prediction, intervals and statuses."""
