"""The eight core distortions of ImageNet-UA (Kaufmann et al. 2023), which has settings for 32 px and for 224 px."""

from torch import Tensor

from bench.resolution import is_small


def by_size[Setting](images: Tensor, small: Setting, large: Setting) -> Setting:
    return small if is_small(images.shape) else large
