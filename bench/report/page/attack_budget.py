"""Describes a protocol's attacks with the step budgets that its cells really had."""

from collections.abc import Iterable, Sequence

from bench.report.page.names import counted, listed
from bench.report.page.section import Section
from bench.store.budget import TRAINING_FACTOR, compute_min_steps
from bench.store.cells import _attacks
from bench.store.records import Record

SEARCH = "search"
ATTACKS = {
    "autoattack": "the ensemble of Croce and Hein 2020, with its own budget",
    "gradient_free": "{steps:,} gradient-free queries on each surviving image, at each size that it attacks",
    "random": "{steps:,} random points at each size, with no optimisation",
    "kang2019": "{steps:,} gradient steps at each size towards one random target class, of which the last is scored",
    "ua2023": "the published gradient attack of each distortion, of which the last step is scored",
}
OWN_SEARCHES = ("l0", "patch", "rotation")


def describe_attacks(sections: Sequence[Section]) -> str:
    """`sections` are tables of one protocol."""
    descriptions = []
    for name, steps, min_steps, every_rung, *_ in _get_attacks(sections):
        minimums = {compute_min_steps(min_steps, record) for record in _get_records(sections)} or {min_steps}
        is_raised = max(minimums) > max(steps, min_steps)
        reason = f" (at least {TRAINING_FACTOR} times the steps of the row's training attack)" * is_raised
        budget = _format_range(max(steps, minimum) for minimum in minimums)
        if name == SEARCH:
            sizes = "every size" if every_rung else "each size that it attacks"
            descriptions.append(
                f"an untargeted white-box search with restarts, with a budget of {budget} gradient steps per image "
                f"at {sizes}{reason}"
            )
        elif name in ATTACKS:
            descriptions.append(ATTACKS[name].format(steps=steps))
        else:
            minimum = f" and, if it seeks the worst case, a minimum of {_format_range(minimums)}{reason}"
            descriptions.append(f"“{name}”, with {counted(steps, 'step')}{minimum * (max(minimums) > steps)}")
    return ", then ".join(descriptions)


def describe_total_steps(sections: Sequence[Section]) -> str:
    """What exceeds the search's budget, and the most steps in the stored outcomes. Empty without the search."""
    if SEARCH not in [name for name, *_ in _get_attacks(sections)]:
        return ""
    sentences = [
        "Steps add up over the sizes, and more come on top for retries, a float32 polish of near misses, and each "
        "extra view of a model that hides its gradient.",
        "A random model or distortion gets runs of a fixed length instead, which may be longer.",
    ]
    titles = {attack: title for section in sections for attack, title in section.names.attacks.items()}
    if own_searches := [title for attack, title in titles.items() if attack in OWN_SEARCHES]:
        sentences.append(f"Under {listed(own_searches)} it takes a search made for that threat, with more steps.")
    if escalated_count := sum(bool(record["escalated_by"]) for record in _get_records(sections)):
        sentences.append(f"A failed check added longer attacks to {counted(escalated_count, 'evaluation')}.")
    last_breaks = [
        survival.last_break
        for section in sections
        for by_attack in section.results._survival.values()
        for survival in by_attack.values()
        if survival
    ]
    if (last_break := max(last_breaks, default=0)) > 0:
        sentences.append(f"In all, breaking an image took up to {counted(last_break, 'step')}.")
    return " ".join(sentences)


def _get_attacks(sections: Sequence[Section]) -> list[list]:
    return _attacks(sections[0].measured.table.columns[0].protocol)


def _get_records(sections: Sequence[Section]) -> list[Record]:
    return [record for section in sections for record in section.measured.records.values()]


def _format_range(values: Iterable[int]) -> str:
    ordered = sorted(set(values))
    return f"{ordered[0]:,}" + f" to {ordered[-1]:,}" * (len(ordered) > 1)
