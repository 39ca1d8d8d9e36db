# He et al. 2016, for 32 px.
arch: resnet20
