# He et al. 2016, for 32 px. The published CIFAR-10 study uses it.
arch: resnet56
