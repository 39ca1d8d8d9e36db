# WideResNet-28-10. model.width is 16 times the widening factor, and 160 if unset.
arch: wrn28
