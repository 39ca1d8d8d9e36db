"""The kaleidoscope's discs, triangles and squares, rasterised as the reference does. Points are (row, column).

Its fill rule makes small polygons ragged, so a library's would give other masks and another threat.
"""

import math
from itertools import accumulate

import torch
from torch import Tensor

DISC, TRIANGLE, SQUARE = range(3)


def triangle_side(size: int) -> int:
    return int(size * math.sqrt(3))


def shape_masks(kind: Tensor, anchor: Tensor, angle: Tensor, size: int, reach: int) -> Tensor:
    """For each shape, its mask on the pixels within `reach` of its anchor. `angle` is in float64."""
    offsets = torch.arange(-reach, reach + 1, device=kind.device)

    def stride(side: int, turn: float) -> Tensor:
        return side * torch.stack([(angle + turn).cos(), (angle + turn).sin()], 1)

    def filled(second: Tensor, third: Tensor) -> Tensor:
        return _filled(torch.stack([anchor, second, third], 1).trunc(), anchor, offsets)

    side, is_triangle = triangle_side(size), (kind == TRIANGLE)[:, None]
    along, across = stride(size, 0), stride(size, math.pi / 2)
    # A square is two triangles.
    first = filled(
        anchor + torch.where(is_triangle, stride(side, 0), along),
        torch.where(is_triangle, anchor + stride(side, math.pi / 3), anchor + along + across),
    )
    second, kind = filled(anchor + across, anchor + along + across), kind[:, None, None]
    return torch.where(
        kind == DISC, offsets[:, None] ** 2 + offsets**2 < (size / 2) ** 2, first | (second & (kind == SQUARE))
    )


def _filled(vertices: Tensor, anchor: Tensor, offsets: Tensor) -> Tensor:
    order = vertices[:, :, 1].argsort(dim=1, stable=True)
    left, middle, right = vertices.gather(1, order[:, :, None].expand_as(vertices)).permute(1, 2, 0)[..., None]
    crossing = (left[0] + (middle[1] - left[1]) / (right[1] - left[1]).clamp(min=1) * (right[0] - left[0])).trunc()
    edges = torch.stack([torch.minimum(crossing, middle[0]), torch.maximum(crossing, middle[0])])
    rows, columns = anchor[:, :1] + offsets, anchor[:, 1:] + offsets

    halves = []
    for tip, direction in ((left, -1), (right, 1)):
        length, visit = (tip[1] - middle[1]).abs(), (direction * (columns - middle[1])).long()
        # A running sum, whose rounding decides some pixels. On a GPU `cumsum` would add in another order.
        running = torch.cat(list(accumulate([(tip[0] - edges) / length.clamp(min=1)] * len(offsets), initial=edges)), 2)
        top, bottom = running.trunc().gather(2, visit.clamp(0, len(offsets)).expand(2, -1, -1))[:, :, None]
        visited = (visit >= 0) & (visit < length) & (columns > 0)
        halves.append(visited[:, None] & (rows[:, :, None] >= top) & (rows[:, :, None] < bottom))
    return halves[0] | halves[1]
