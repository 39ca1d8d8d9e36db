"""ua_jpeg: the latent is added to the DCT coefficients of Y, Cb and Cr, with no quantisation table."""

from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import YCBCR_TO_RGB, clip, constant, cropped, inverse_block_dct, mix_channels
from bench.distortions.sets import FeasibleSet, LinfBall


class UaJpeg(Distortion):
    """The latent has the image's own layout: the coefficients of a block lie where its pixels do."""

    white = 1

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        channels, height, width = images.shape[1:]
        return LinfBall((channels, height + -height % 8, width + -width % 8), eps)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        change = inverse_block_dct(latent)
        if images.shape[1] == 3:
            change = mix_channels(constant(YCBCR_TO_RGB, images.device), change)
        return clip(images + cropped(change, images))
