"""The diamond-square fractal on a torus. The latent, in [0, 1], has a displacement for each point."""

from functools import cache

import torch
from torch import Tensor

AMPLITUDE = 200
"""The width of the first displacements' range. It halves with each level."""
COARSE_SIDE = 16
"""Up to this side the fractal is one matrix product, which is far cheaper than many tiny operations."""


def fractal(latent: Tensor, side: int) -> Tensor:
    coarse = min(side, COARSE_SIDE)
    first, *levels = (latent - 0.5).split([coarse**2 - 1, *_level_sizes(coarse, side)], 1)
    return _refine((first @ _coarse_matrix(coarse, latent.device)).view(-1, coarse, coarse), levels)


def _level_sizes(first: int, last: int) -> list[int]:
    """The latent entries used by each doubling from one side to another."""
    return [3 * 4**level for level in range(first.bit_length() - 1, last.bit_length() - 1)]


def _refine(corners: Tensor, levels: list[Tensor]) -> Tensor:
    """Double the map once per level. Displacements are centred on zero."""
    for level in levels:
        side = corners.shape[-1]
        to_centre, to_right, to_below = (level * (AMPLITUDE / side)).view(-1, 3, side, side).unbind(1)
        across, down = corners + corners.roll(-1, 2), corners + corners.roll(-1, 1)
        centre = to_centre.add(across + across.roll(-1, 1), alpha=0.25)
        # The textbook has 1 where these roll by 2. The published sizes assume 2.
        around_right, around_below = centre + centre.roll(2, 1) + across, centre + centre.roll(2, 2) + down
        right, below = to_right.add(around_right, alpha=0.25), to_below.add(around_below, alpha=0.25)
        rows = torch.stack([torch.stack([corners, right], 3), torch.stack([below, centre], 3)], 2)
        corners = rows.view(-1, 2 * side, 2 * side)
    return corners


@cache
@torch.inference_mode(False)
def _coarse_matrix(side: int, device: torch.device) -> Tensor:
    basis = torch.eye(side**2 - 1, device=device)
    return _refine(basis.new_zeros(len(basis), 1, 1), list(basis.split(_level_sizes(1, side), 1))).flatten(1)
