"""What an attack can and cannot do to a result."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import bench
from bench.attacks.published import kang2019, ua2023
from bench.evaluation.ensemble import Ensemble, stored_protocol
from bench.evaluation.protocols import named_protocol

BRIGHTNESS = torch.tensor([0.5 - 2 / 255, 0.5 - 6 / 255, 0.5 - 20 / 255, 0.6])
IMAGES = BRIGHTNESS.view(4, 1, 1, 1).expand(4, 1, 4, 4)


def dark(images):
    """Class 0 below a mean of ½. So the images break at ε = 2, 6 and 20, and the last is wrong as it is."""
    return torch.stack([0.5 - images.mean((1, 2, 3)), 0 * images[:, 0, 0, 0]], 1)


def attacked_by(run, checks=False, model=dark, **members):
    attack = type("Mine", (bench.Attack,), {"run": lambda self, trial, budget: run(trial, budget), **members})()
    return bench.evaluate(model, IMAGES, [0] * 4, "linf", [4, 8, 16], bench.Protocol(attacks=[attack], checks=checks))


def brightest(batch):
    return batch.threat.feasible.vertex(torch.ones_like(batch.threat.images))


def test_an_attack_is_told_the_verdicts_and_a_break_holds_for_the_larger_sizes():
    told = []

    def run(trial, budget):
        batch = trial.batch(trial.survivors(), 1)
        told.extend([trial.propose(batch.indices, batch.rungs, brightest(batch), 7), trial.highest_rungs()])

    result = attacked_by(run)
    assert [each.tolist() for each in told] == [[True, True, False], [0, 0, 2, -1]]
    assert result.survived.sum(0).tolist() == [3, 1, 1] and result.curve[8].loc[[5, 10]].tolist() == [75, 25]


def test_an_image_may_be_proposed_several_times_at_once():
    def run(trial, budget):
        batch = trial.batch(torch.tensor([1, 1, 1, 1]), torch.tensor([2, 0, 1, 1]))
        latent = brightest(batch) * torch.tensor([1, 0.9, 1, 0]).view(4, 1, 1, 1)
        assert trial.propose(batch.indices, batch.rungs, latent, 1).tolist() == [True, False, True, False]
        assert torch.equal(trial.strongest(torch.tensor([1])), latent[1:2])

    assert attacked_by(run).survived[1].tolist() == [True, False, False]


def test_nothing_that_an_attack_is_given_can_change_a_result():
    def run(trial, budget):
        batch = trial.batch(trial.survivors(), 0)
        for tensor in (
            batch.threat.images,
            batch.threat.eps,
            batch.labels,
            trial.ladder,
            trial.strongest(batch.indices),
        ):
            tensor.fill_(1)
        trial.robust().fill_(False)
        trial.propose(batch.indices, batch.rungs, torch.zeros_like(batch.threat.images), 1)
        batch = trial.batch(batch.indices, 0)
        trial.propose(batch.indices, batch.rungs, brightest(batch), 1)

    assert attacked_by(run).survived.sum(0).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda batch, latent: (batch.indices, batch.rungs, 1.01 * latent), "Mine proposed a latent outside"),
        (lambda batch, latent: (batch.indices, batch.rungs, latent[:, 0]), r"shape \(3, 4, 4\)"),
        (lambda batch, latent: (batch.indices, batch.rungs - 1, latent), "rungs are 0 to 2"),
        (lambda batch, latent: (batch.indices, batch.rungs + 3, latent), "rungs are 0 to 2"),
        (lambda batch, latent: (batch.indices + 2, batch.rungs, latent), "images 0 to 3"),
    ],
)
def test_a_proposal_that_is_not_one_is_an_error(change, cause):
    def run(trial, budget):
        batch = trial.batch(trial.survivors(), 0)
        trial.propose(*change(batch, brightest(batch)), 1)

    with pytest.raises(ValueError, match=cause):
        attacked_by(run)


@pytest.mark.parametrize("how", ["latent", "gradient"])
@pytest.mark.parametrize("alone", [False, True])
def test_an_attack_that_fails_leaves_no_survivor(how, alone):
    def run(trial, budget):
        batch = trial.batch(trial.survivors(), 0)
        if how == "latent":
            trial.propose(batch.indices, batch.rungs, torch.nan * brightest(batch), 1)
        else:
            trial.gradient(batch, 0 * brightest(batch), lambda logits: torch.nan * logits[:, 0])

    result = attacked_by(run, scores_rungs_alone=alone, seeks_worst_case=not alone)
    assert not result.survived.any() and result.flags == ["non_finite"]


def test_a_gradient_that_vanishes_is_flagged_without_the_attack_asking():
    def run(trial, budget):
        batch = trial.batch(trial.survivors(), 0)
        trial.gradient(batch, 0 * brightest(batch), lambda logits: 0 * logits[:, 0])

    assert attacked_by(run).flags == ["zero_gradient"]


def test_by_default_an_attack_that_does_nothing_is_caught_and_made_up_for():
    result = attacked_by(lambda trial, budget: None, checks=None)
    assert "unbounded_survives" in result.escalated_by and result.survived.sum(0).tolist() == [2, 1, 1]


def test_scored_alone_a_misclassified_image_counts_only_where_its_answer_was_right():
    def run(trial, budget):
        batch = trial.batch(trial.survivors(), 2)
        trial.propose(batch.indices, batch.rungs, -brightest(batch), 1)

    result = attacked_by(run, model=lambda images: dark(images - 0.05), scores_rungs_alone=True, seeks_worst_case=False)
    assert result.survived[3].tolist() == [False, False, True]


def test_the_budget_is_raised_for_a_longer_training_attack():
    budgets = []
    attacked_by(lambda trial, budget: budgets.append(budget), usual_steps=7)
    attacked_by(lambda trial, budget: budgets.append(budget), seeks_worst_case=False)
    assert budgets == [bench.Budget(7, 100), bench.Budget(100, 0)]


def test_a_published_attack_after_another_can_break_more_but_never_mend():
    both = bench.Protocol(attacks={"search": {"steps": 20}, "kang2019": {"steps": 1}}, checks=False)
    assert bench.evaluate(dark, IMAGES, [0] * 4, "linf", [4, 8, 16], both).survived.sum(0).tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("standard", ["search", 300, 50, False, 0, True]),
        ("thorough", ["search", 1000, 1000, True, 1000, True]),
        ("random", ["random", 10, 0, False, 0, False]),
        ("kang2019", ["kang2019", 200, 0, False, 0, False]),
        ("ua2023", ["ua2023", 0, 0, False, 0, False]),
    ],
)
def test_the_shipped_protocols_are_stored_as_format_1_has_them(name, stored):
    keys = ["name", "method", "steps", "min_steps", "every_rung", "queries", "checks"]
    expected = dict(zip(keys, [name, *stored], strict=True))
    definition = Ensemble.of(named_protocol(name)).definition
    assert definition == Ensemble.of(*stored_protocol(expected)).definition and definition.items() >= expected.items()
    # Format 1 has no word for an attack's version, so a later one is listed.
    assert ("attacks" in definition) == (stored[0] == "search")
    assert Ensemble.as_planned(definition).attacks[0].budget == tuple(stored[1:4])
    assert Ensemble.of(replace(named_protocol(name), steps=7)).definition["name"] == f"{name}(steps=7)"


class Brighten(bench.Distortion):
    def feasible_set(self, images, eps, context):
        return bench.LinfBall((1, 1, 1), eps / 255)

    def start(self, feasible, draws):
        return 0 * feasible.high

    def render(self, images, latent, eps, context):
        return (images + latent).clamp(0, 1)


def change_under(distortion, protocol):
    result = bench.evaluate(dark, IMAGES[2:3], [0], distortion, 16, protocol, keep_examples=True)
    return float(255 * (result.examples[:, 0] - IMAGES[2:3]).mean())


def test_a_user_can_tell_the_papers_attacks_how_to_step():
    class Mine(Brighten):
        pass

    class Sparse(Brighten):
        def feasible_set(self, images, eps, context):
            return bench.L1Ball((1, 1, 1), eps / 255)

    two_steps = bench.Protocol(method="kang2019", steps=2)
    assert change_under(Mine(), two_steps) == change_under(Sparse(), two_steps) == pytest.approx(16, abs=1e-3)
    kang2019.step_length.register(Mine, lambda distortion, feasible, steps: 3 / 255)
    kang2019.vertex.register(Sparse, lambda distortion, feasible, latent, gradient: feasible.high / 2)
    ua2023.solver.register(
        Mine, lambda distortion, images, feasible, draws: ua2023.Solver(5, 1 / 255, 0 * feasible.high)
    )
    found = [change_under(Mine(), two_steps), change_under(Sparse(), two_steps), change_under(Mine(), "ua2023")]
    np.testing.assert_allclose(found, [6, 8, 5], atol=1e-3)


@pytest.mark.parametrize("protocol", ["kang2019", "ua2023"])
@pytest.mark.parametrize("hook", ["published_step", "published_vertex", "published_solver"])
def test_a_hook_that_has_moved_is_refused_where_it_would_be_ignored(hook, protocol):
    mixin = type("Mixin", (), {hook: lambda *_: None})
    old = type("Old", (mixin, Brighten), {})()
    with pytest.raises(ValueError, match=f"Old defines {hook}.*bench.attacks.published"):
        change_under(old, protocol)
    assert change_under(old, "standard") == pytest.approx(16, abs=1e-3)
