"""What a table measured, in words."""

import re
from typing import Any

from bench.report.page.attack_budget import describe_attacks, describe_total_steps
from bench.report.page.names import Names, counted, listed
from bench.report.page.section import Section
from bench.report.tidy import Measured
from bench.store.cells import NORMAL, OUTSIDE, _attacks

DATA_SETS = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "fashion-mnist": "Fashion-MNIST",
    "fashion-mnist-full": "Fashion-MNIST (full)",
    "imagenet100": "ImageNet-100",
}
NETWORKS = {r"^small\b": "Small CNN", r"^resnet(\d+)\b": r"ResNet-\1", r"^wrn(\d+)\b": r"WideResNet-\1"}
PROTOCOLS = {
    "standard": "Standard",
    "thorough": "Thorough",
    "random": "Random points",
    "kang2019": "Kang et al. 2019",
    "ua2023": "ImageNet-UA",
    "autoattack": "AutoAttack",
}
WEAK_ATTACKS = {
    "random": "No adversary was at work here. Random points measure robustness to noise, far above the worst case.",
    "kang2019": "This attack aims at one random class, as published. An untargeted attack can leave far less.",
    "ua2023": "This is the published attack, with one start. The standard protocol can leave far less.",
}


def data_title(measured: Measured) -> str:
    name = measured.table.facets["dataset"]
    return DATA_SETS.get(name, name)


def describe_data(measured: Measured) -> str:
    return f"{data_title(measured)} ({measured.describe_split()})"


def network_title(arch: str) -> str:
    if arch == OUTSIDE:
        return "Imported models"
    for pattern, title in NETWORKS.items():
        arch = re.sub(pattern, title, arch)
    return re.sub(r"-w(\d+)$", r", width \1", arch)


def protocol_title(name: str) -> str:
    base, _, changes = name.partition("(")
    changes = changes.replace("=", " ").replace("_", " ").replace(",", ", ")
    return PROTOCOLS.get(base, base) + (f" ({changes}" if changes else "")


def weakness(protocol: dict[str, Any]) -> str:
    """A warning, if none of the protocol's attacks is meant to find the worst case."""
    names = {name for name, *_ in _attacks(protocol)}
    if names == {"gradient_free"}:
        return "This attack uses no gradient. A white-box attack can leave far less."
    return WEAK_ATTACKS[max(names, key=lambda name: name != "random")] if names <= WEAK_ATTACKS.keys() else ""


def table_titles(tables: list[Measured]) -> list[str]:
    """Each table by what sets it apart from the others."""
    facets = [
        [
            describe_data(each),
            network_title(each.table.facets["arch"]),
            f"{each.table.facets['recipe']} recipe" if each.table.facets["recipe"] != OUTSIDE else "",
            f"{protocol_title(each.table.facets['protocol'])} protocol",
            counted(each.table.columns[0].images, "image"),
            re.sub(r"eval\.images=\w+,?", "", each.table.facets["variant"]).replace("=", " = ").strip(","),
        ]
        for each in tables
    ]
    telling = [place for place, values in enumerate(zip(*facets, strict=True)) if len(set(values)) > 1] or [0, 1]
    return [" · ".join(filter(None, (each[place] for place in telling))) or each[0] for each in facets]


def facts(section: Section) -> dict[str, str]:
    measured, names = section.measured, section.names
    total_steps = describe_total_steps([section])
    first = measured.table.columns[0]
    _, height, width = first.data["shape"]
    lengths = listed(map(str, sorted({len(column.ladder) for column in measured.table.columns}))).replace("and", "or")
    checks = (
        "Where a check finds it weak, it tries harder" if first.protocol["checks"] else "Its strength is not checked"
    )
    return {
        "Data": f"{data_title(measured)}: {names.sample}, of {width} × {height} px, "
        f"in {first.data['classes']:,} classes. Every model is attacked on the same images.",
        "Models": _models(measured, names),
        "Attacks": f"{listed(names.attacks.values())}, {'each ' * (len(names.attacks) > 1)}"
        f"at {lengths} size{'s' * (lengths != '1')} ε.",
        "Protocol": f"{protocol_title(first.protocol['name'])}: {describe_attacks([section])}. {checks}.",
        **({"Steps": total_steps} if total_steps else {}),
        "Units": "Accuracies are percentages of all the images. " + _scale(measured, names),
    }


def _models(measured: Measured, names: Names) -> str:
    rows = measured.table.rows
    trained, imported = ([row for row in rows if (row.recipe == OUTSIDE) == wanted] for wanted in (False, True))
    sentences = []
    if trained:
        robust = [row for row in trained if row.train != NORMAL]
        kinds = [f"{len(trained) - len(robust):,} trained normally"] * (len(robust) < len(trained))
        if robust:
            steps = robust[0].training.get("steps")
            kinds.append(
                f"{len(robust):,} trained adversarially by {listed(dict.fromkeys(row.method_title for row in robust))}"
                + (f" with {counted(steps, 'attack step')}" if steps else "")
                + {True: ", at sizes drawn from 0 to ε", False: ", at the full ε", None: ""}[
                    robust[0].training.get("random_eps")
                ]
            )
        sentences.append(f"{network_title(measured.table.facets['arch'])}: {listed(kinds)}.")
    if imported:
        networks = listed(dict.fromkeys(network_title(row.arch) for row in imported), 3)
        sentences.append(f"{counted(len(imported), 'imported model')} ({networks}).")
    seeds = sorted({len(each) for each in names.seeds.values()})
    span = counted(seeds[0], "seed") if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]} seeds"
    return " ".join([*sentences, f"{counted(len(names.lines), 'row')}, with {span}{' each' * (len(names.lines) > 1)}."])


def _scale(measured: Measured, names: Names) -> str:
    scaled = [attack for attack in names.attacks if names.in_grey_levels(attack)]
    if not scaled:
        return "Pixel values run from 0 to 1." if measured.pixel_range == 1 else "Each attack has its own unit of ε."
    sizes = names.sizes(scaled[0])
    example = sizes[len(sizes) // 2]
    levels = example.partition("/")[0]
    return (
        f"Pixel values run from 0 to 1, so {names.attacks[scaled[0]]} {example} is {levels} grey levels. "
        f"CSV files write it as {levels}."
    )
