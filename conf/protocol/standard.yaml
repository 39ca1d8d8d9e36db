# Finds each image's breaking point, checks the measurement, and tries harder if a check fails.
name: standard
attacks:
  search: {steps: 300, min_steps: 50}
checks: true
