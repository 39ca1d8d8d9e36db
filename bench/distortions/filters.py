"""Image operations that several distortions share."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

YCBCR_TO_RGB = ((1.0, 0.0, 1.402), (1.0, -0.344136, -0.714136), (1.0, 1.772, 0.0))
LUMA = (0.2126, 0.7152, 0.0722)


def clip(images: Tensor) -> Tensor:
    return images.clamp(0, 1)


@cache
def constant(values: tuple, device: torch.device) -> Tensor:
    """A table kept on the device, so that no step waits for a copy. It stays for good: graphs point at it."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


def cropped(planes: Tensor, images: Tensor) -> Tensor:
    return planes if planes.shape[2:] == images.shape[2:] else planes[..., : images.shape[2], : images.shape[3]]


@cache
@torch.inference_mode(False)
def even_grid(height: int, width: int, device: torch.device) -> Tensor:
    """2×H×W, horizontal first, running from −1 to 1 inclusive."""
    return torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, side) for side in (width, height)), indexing="xy")).to(
        device
    )


@cache
@torch.inference_mode(False)
def corner_grid(height: int, width: int, device: torch.device) -> Tensor:
    """2×H×W, horizontal first: each pixel's top-left corner, in an image that runs from −1 to 1."""
    return torch.stack(
        torch.meshgrid(*(2 * torch.arange(side) / side - 1 for side in (width, height)), indexing="xy")
    ).to(device)


@cache
@torch.inference_mode(False)
def centre_grid(height: int, width: int, device: torch.device) -> Tensor:
    """As `corner_grid`, for each pixel's centre."""
    return corner_grid(height, width, device) + constant((1 / width, 1 / height), device).view(2, 1, 1)


def separable(down: Tensor, planes: Tensor, across: Tensor) -> Tensor:
    """`down @ plane @ across.T` for each plane."""
    rows = (planes @ across.T).flatten(0, 1)
    return torch.bmm(down.expand(len(rows), -1, -1), rows).unflatten(0, planes.shape[:2])


def resized(planes: Tensor, images: Tensor, mode: str) -> Tensor:
    """`F.interpolate` to the images' size, as two matrix products, whose backward pass is many times faster."""
    down, across = (_resizer(planes.shape[axis], images.shape[axis], mode, planes.device) for axis in (2, 3))
    return separable(down, planes, across)


@cache
@torch.inference_mode(False)
def _resizer(length: int, wanted: int, mode: str, device: torch.device) -> Tensor:
    return F.interpolate(torch.eye(length)[None, None], (wanted, length), mode=mode)[0, 0].to(device)


def mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    return (matrix.expand(len(images), -1, -1) @ images.flatten(2)).unflatten(2, images.shape[2:])


def whiten(images: Tensor, amount: float) -> Tensor:
    """The overcast light behind snow."""
    luma = images if images.shape[1] == 1 else mix_channels(constant((LUMA,), images.device), images)
    return torch.lerp(images, torch.maximum(images, 1.5 * luma + 0.5), amount)


def gaussian_taps(sigma: Tensor, reach: int) -> Tensor:
    """Normalised taps from −reach to reach, along a new last axis."""
    offsets = torch.arange(-reach, reach + 1, device=sigma.device)
    return (-0.5 * (offsets / sigma[..., None]) ** 2).softmax(-1)


_DCT = tuple(
    tuple(
        math.sqrt((2 if frequency else 1) / 8) * math.cos((2 * place + 1) * frequency * math.pi / 16)
        for place in range(8)
    )
    for frequency in range(8)
)


def inverse_block_dct(planes: Tensor) -> Tensor:
    """The orthonormal inverse DCT of each 8×8 block of the last two axes."""
    basis = constant(_DCT, planes.device)
    bands = (planes.reshape(-1, 8) @ basis).view(-1, 8, planes.shape[-1])
    return torch.bmm(basis.T.expand(len(bands), 8, 8), bands).view(planes.shape)


def _padded_size(plane: torch.Size, side: int) -> list[int]:
    # Even, since at 48 the FFT takes a third less time than at 45.
    return [2 * next_fast_len(math.ceil(max(length + side // 2, side) / 2), real=True) for length in plane[-2:]]


def kernel_spectrum(kernels: Tensor, plane: torch.Size) -> Tensor:
    """Square kernels of odd side, made ready for `correlate` on planes of the given size."""
    side = kernels.shape[-1]
    height, width = _padded_size(plane, side)
    centred = F.pad(kernels, (0, width - side, 0, height - side)).roll((-(side // 2), -(side // 2)), (-2, -1))
    return torch.fft.rfft2(centred).conj().resolve_conj()


def correlate(planes: Tensor, spectrum: Tensor, side: int) -> Tensor:
    """Correlation with zeros outside the plane. For 23×23 kernels the FFT is ten times faster than a convolution."""
    return _Correlate.apply(planes, spectrum, side)


class _Correlate(torch.autograd.Function):
    """The adjoint is a correlation too, at half the cost of differentiating the two FFTs."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, planes: Tensor, spectrum: Tensor, side: int) -> Tensor:
        ctx.kernel = spectrum, side  # type: ignore[attr-defined]
        size = _padded_size(planes.shape, side)
        full = torch.fft.irfft2(torch.fft.rfft2(planes, s=size) * spectrum, s=size)
        return full[..., : planes.shape[-2], : planes.shape[-1]].contiguous()

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, gradient: Tensor) -> tuple[Tensor, None, None]:
        spectrum, side = ctx.kernel  # type: ignore[attr-defined]
        return correlate(gradient, spectrum.conj(), side), None, None
