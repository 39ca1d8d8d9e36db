# AutoAttack alone, as papers report it. Its examples get the same verdict as any attack's.
name: autoattack
attacks:
  autoattack: {steps: 0}  # its own budget
checks: false
