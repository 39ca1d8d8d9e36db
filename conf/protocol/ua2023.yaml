# As published by Kaufmann et al. 2023, for their eight distortions. Each has its own steps, step size and start.
name: ua2023
attacks:
  ua2023: {steps: 0}  # as many as were published
checks: false
