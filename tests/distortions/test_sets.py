import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize

import bench
from bench.distortions.sets import BALLS, L1Ball, L2Ball

seeds = st.integers(0, 10**6)


def ball(kind, seed, radius, entries=12):
    draws = bench.Draws.seeded(seed, torch.arange(1))
    image = draws.uniform(entries, low=-0.3, high=1.3).clamp(0, 1)
    return kind((entries,), torch.tensor([radius]), -image, 1 - image), draws.normal(entries)


def test_the_l1_projection_spends_what_clipping_afterwards_would_waste():
    image = torch.tensor([[0.9, 0.5]])
    projected = L1Ball((2,), torch.tensor([0.5]), -image, 1 - image).project(torch.tensor([[1.0, 0.4]]))
    np.testing.assert_allclose(projected, [[0.1, 0.4]], atol=1e-4)


@given(
    st.sampled_from(list(BALLS.values())),
    seeds,
    st.floats(0, 1e4),
    st.sampled_from([0, 1e-20, 1e-3, 1, 1e6]),
    st.sampled_from([1, 12, 3072]),
)
def test_every_operation_is_feasible_at_any_scale(kind, seed, radius, scale, entries):
    feasible, noise = ball(kind, seed, radius, entries)
    for direction in (scale * noise, scale * noise.sign()):
        inside = feasible.project(direction)
        for point in (inside, feasible.vertex(direction), feasible.ascend(inside, direction.flip(1), 0.2)):
            assert feasible.contains(point).all()


@pytest.mark.parametrize("kind", BALLS.values())
def test_a_point_just_outside_is_not_contained(kind):
    feasible = kind((4,), torch.tensor([1.0]))
    edge = feasible.vertex(torch.tensor([[3.0, -2, 1, 0.5]]))
    assert feasible.contains(edge) and not feasible.contains(1.001 * edge)


@given(seeds, st.floats(0.05, 4))
def test_the_l1_vertex_solves_the_linear_programme(seed, radius):
    feasible, gradient = ball(L1Ball, seed, radius)
    room = torch.where(gradient > 0, feasible.high, -feasible.low)[0]
    best = linprog(-gradient[0].abs().numpy(), np.ones((1, 12)), [radius], bounds=[(0, each) for each in room.tolist()])
    assert float((feasible.vertex(gradient) * gradient).sum()) == pytest.approx(-best.fun, rel=1e-3)


@given(seeds, st.floats(0.05, 2))
def test_the_l2_projection_is_the_nearest_point(seed, radius):
    feasible, point = ball(L2Ball, seed, radius)
    target = point[0].double().numpy()
    inside = {"type": "ineq", "fun": lambda z: radius**2 - z @ z}
    bounds = list(zip(feasible.low[0].tolist(), feasible.high[0].tolist(), strict=True))
    best = minimize(lambda z: ((z - target) ** 2).sum(), 0 * target, bounds=bounds, constraints=inside, tol=1e-10)
    assert float((feasible.project(point) - point).square().sum()) == pytest.approx(best.fun, rel=0.01)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_samples_are_uniform_in_the_ball(norm):
    points = BALLS[norm]((3,), torch.ones(4000)).sample(bench.Draws.seeded(0, torch.arange(4000)))
    inner = points.norm(BALLS[norm].order, dim=1) < 0.5
    assert float(inner.float().mean()) == pytest.approx(1 / 8, abs=0.015)


@pytest.mark.parametrize("size", [(32, 32), (20, 44), (5, 70)])
def test_snow_keeps_each_block_to_its_mean_and_its_vertex_fills_it(size):
    images, snow = torch.rand(2, 3, *size), bench.distortion("snow")
    feasible = snow.feasible_set(images, torch.ones(2), {})
    for latent in (
        feasible.project(torch.ones(2, *feasible.shape)),
        feasible.vertex(torch.rand(2, *feasible.shape) + 1),
    ):
        means = [block.mean((2, 3)) for band in latent.split(8, 2) for block in band.split(8, 3)]
        np.testing.assert_allclose(torch.stack(means), 0.2, atol=1e-5)
