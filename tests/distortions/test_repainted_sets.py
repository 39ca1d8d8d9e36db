from itertools import product

import torch
from hypothesis import given
from hypothesis import strategies as st

import bench
from bench.distortions.repainted_sets import L0Ball, Squares

cases = given(st.integers(0, 999), st.integers(1, 7), st.integers(1, 7), st.sampled_from([1, 3]), st.floats(0, 9))


def problem(seed, height, width, channels, eps):
    draws = bench.Draws.seeded(seed, torch.arange(1))
    images, gradient = draws.uniform(channels, height, width), draws.normal(channels, height, width)
    gains = (gradient * ((gradient > 0).float() - images)).sum(1)[0]
    return images, torch.tensor([eps]), gradient, gains, draws


@cases
def test_the_l0_vertex_takes_the_best_pixels(seed, height, width, channels, eps):
    images, eps, gradient, gains, _ = problem(seed, height, width, channels, eps)
    feasible = L0Ball(images, eps)
    best = gains.flatten().sort(descending=True).values[: int(feasible.size)].sum()
    torch.testing.assert_close((feasible.vertex(gradient) * gradient).sum(), best)


@cases
def test_the_patch_vertex_takes_the_best_square(seed, height, width, channels, eps):
    images, eps, gradient, gains, _ = problem(seed, height, width, channels, eps)
    side = int((feasible := Squares(images, eps)).size)
    best = max(gains[y : y + side, x : x + side].sum() for y, x in product(range(height), range(width)))
    torch.testing.assert_close((feasible.vertex(gradient) * gradient).sum(), best)


@cases
def test_every_move_stays_inside_and_a_projection_changes_no_feasible_point(seed, height, width, channels, eps):
    images, eps, gradient, _, draws = problem(seed, height, width, channels, eps)
    for feasible in (L0Ball(images, eps), Squares(images, eps)):
        start = feasible.sample(draws)
        for point in (start, feasible.project(gradient), *(feasible.ascend(start, gradient, size) for size in (0, 1))):
            assert feasible.contains(point) and torch.equal(feasible.project(point), point)


def test_one_pixel_too_many_or_too_far_is_outside_however_faint():
    images, change = torch.full((1, 3, 6, 6), 0.5), torch.zeros(1, 3, 6, 6)
    change[0, :, 1, 1], change[0, 2, 3, 2] = 0.5, 1e-20
    inside = {
        kind: [bool(kind(images, torch.tensor([eps])).contains(change)) for eps in (1.0, 2.0, 3.0)]
        for kind in (L0Ball, Squares)
    }
    assert inside == {L0Ball: [False, True, True], Squares: [False, False, True]}
    assert not L0Ball(images, torch.tensor([9.0])).contains(1.1 * change)


def test_rotation_turns_about_the_centre_and_then_shifts():
    images, render = torch.rand(1, 3, 32, 32), bench.distortion("rotation").render
    turned = images.rot90(1, (2, 3))
    expected = torch.zeros_like(images)
    expected[..., :31, 3:] = turned[..., 1:, :29]
    torch.testing.assert_close(render(images, torch.tensor([[90.0, 30, -10]]), None, {}), expected, atol=1e-4, rtol=0)

    oblong = torch.zeros(1, 1, 9, 21)
    oblong[0, 0, 4, 13] = 1
    assert render(oblong, torch.tensor([[90.0, 0, 0]]), None, {})[0, 0, 1, 10] > 0.999
    large = torch.rand(1, 1, 224, 224)
    torch.testing.assert_close(
        render(large, torch.tensor([[0.0, 30, 0]]), None, {})[..., 24:], large[..., :-24], atol=1e-4, rtol=0
    )
