"""Renderings against those of the reference implementations."""

import os
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

import bench
from bench.devices.capture import fixed_shapes
from bench.distortions import fog, gabor, snow
from bench.distortions.filters import kernel_spectrum
from bench.distortions.fractal import fractal
from bench.distortions.ua import gabor as ua_gabor
from bench.distortions.ua import kaleidoscope, wood
from bench.distortions.ua import snow as ua_snow

UA_NAMES = {name: f"ua_{name}" for name in ("jpeg", "elastic", "snow", "gabor")}
UA_NAMES |= {name: name for name in ("wood", "glitch", "kaleidoscope", "pixel")}
FILES = sorted((Path(__file__).parents[1] / "vectors").glob("*.npz"))
if "BENCH_TEST_VECTORS" in os.environ:
    FILES += sorted(Path(os.environ["BENCH_TEST_VECTORS"]).glob("*.npz"))


def batch(vector, *keys):
    return [torch.as_tensor(vector[key])[None] for key in keys]


def gabor_context(vector, images):
    kernel = gabor.evenly_oriented_kernels(*batch(vector, "sides", "sigma", "frequency", "theta"))
    np.testing.assert_allclose(kernel[0], vector["kernel"], atol=1e-4)
    return {"spectrum": kernel_spectrum(kernel, images.shape)}


def snow_context(vector, images):
    streaks = snow.streak_kernels(*batch(vector, "rows", "cols", "width", "flip"), snow.REACH)
    kernels = snow.blurred(streaks, batch(vector, "blur")[0].float())
    np.testing.assert_allclose(kernels[0], vector["kernels"], atol=1e-5)
    return {"weights": snow.phase_weights(kernels)}


def check_2019(name, vector):
    images = batch(vector, "image")[0].float() / 255
    parts = [key for key in ("latent", "latent_y", "latent_cb", "latent_cr") if key in vector]
    latent = torch.cat([part.flatten(1) for part in batch(vector, *parts)], 1)
    distortion, (eps,) = bench.distortion("jpeg_linf" if name == "jpeg" else name), batch(vector, "eps")
    context = distortion.context(images, bench.Draws.seeded(0, torch.arange(1)))
    if name in ("gabor", "snow"):
        context |= {"gabor": gabor_context, "snow": snow_context}[name](vector, images)
    latent = latent.view(1, *distortion.feasible_set(images, eps, context).shape)
    if name == "fog":
        # The reference saw a batch of one, and so took that map's own range.
        distortion.height_range = [float(each) for each in fractal(latent, fog.fractal_side(images)).aminmax()]

    error = np.abs(distortion.render(images, latent, eps, context)[0].numpy() - vector["expected"])
    if name == "gabor":
        assert error.max() < 5e-3 and error.mean() < 2e-4
    else:
        assert error.max() < (6e-4 if vector["expected"].dtype == np.float16 else 1e-4)


def tensors(vector, *keys):
    values = [torch.as_tensor(vector[key]) for key in keys]
    return [
        value.float() if value.dtype == torch.float64 and key != "shape_angle" else value
        for key, value in zip(keys, values, strict=True)
    ]


def ua_streaks(vector, prefix=""):
    expected, *drawn = tensors(
        vector, *(f"{prefix}streak_{key}" for key in ("kernels", "end", "width", "flip", "sigma"))
    )
    kernels = ua_snow.streaks(*drawn, reach=expected.shape[-1] // 2)
    np.testing.assert_allclose(kernels, expected, atol=1e-5)
    return kernels


def ua_context(name, vector, images):
    if name == "kaleidoscope":
        context = kaleidoscope.scene(images, *tensors(vector, "shape_kind", "shape_anchor", "shape_angle", "shape_hsv"))
        np.testing.assert_allclose(context["colours"], vector["shape_colours"], atol=1e-5)
        return context
    if name == "snow":
        if "k15_streak_kernels" in vector:
            ua_streaks(vector, "k15_")
        return {
            "mask": tensors(vector, "flake_mask")[0].float(),
            "spectrum": kernel_spectrum(ua_streaks(vector), images.shape),
        }
    if name == "gabor":
        kernels = ua_gabor.kernels(images, *tensors(vector, "theta", "frequency"))
        np.testing.assert_allclose(kernels, vector["gabor_kernel"], atol=1e-4)
        return {
            "mask": tensors(vector, "impulse_mask")[0].float(),
            "spectrum": kernel_spectrum(kernels[:, None], images.shape),
        }
    return {}


def check_2023(name, vector):
    images, latent, eps = tensors(vector, "image", "latent", "eps")
    images = images.float() / (255 if images.dtype == torch.uint8 else 1)
    count, _, side, _ = images.shape
    if name == "jpeg":
        latent = latent.view(count, 3, side // 8, side // 8, 8, 8).transpose(3, 4).reshape(images.shape)
    distortion, eps = bench.distortion(UA_NAMES[name]), eps.expand(count)
    context = distortion.context(images, bench.Draws.seeded(0, torch.arange(count))) | ua_context(name, vector, images)
    assert latent.shape[1:] == distortion.feasible_set(images, eps, context).shape

    allowed = 1e-4 if vector["expected"].dtype != np.float16 else 2e-3 if name == "wood" else 5e-4
    for key, point in (("expected", latent), ("expected_zero_latent", 0 * latent)):
        if key in vector:
            error = (distortion.render(images, point, eps, context) - torch.as_tensor(vector[key])).abs()
            if name == "wood" and key != "expected":
                error *= wood.ring_sines(images, point).abs() >= 1e-4
            assert error.max() < allowed


def check_beyond(name, vector):
    images, latent, eps = (each[None] for each in tensors(vector, "image", "latent", "eps"))
    images, distortion = images.float() / 255, bench.distortion(name)
    context = distortion.context(images, bench.Draws.seeded(0, torch.arange(1)))
    assert distortion.feasible_set(images, eps, context).contains(latent).all()
    for mode in (nullcontext, fixed_shapes):
        with mode():
            rendered = distortion.render(images, latent, eps, context)
        np.testing.assert_allclose(rendered[0], vector["expected"], atol=1e-4, rtol=0)


GENERATIONS = {
    None: (check_2019, ("jpeg", "elastic", "fog", "gabor", "snow")),
    "ua2023_": (check_2023, UA_NAMES),
    "beyond_": (check_beyond, ("stadv", "recolor")),
}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_renderings_match_the_reference_vectors(file):
    generation, name = re.fullmatch(r"(ua2023_|beyond_)?(.*?)(?:_\d+)?", file.stem).groups()
    check, built = GENERATIONS[generation]
    if name not in built:
        pytest.skip(f"{file.stem}: no such distortion is built")
    check(name, np.load(file))
