"""The rows that a sweep trains."""

from collections import defaultdict
from dataclasses import asdict, replace
from functools import cache, cached_property
from typing import Any

from bench.attacks.published.base import require_a_ball
from bench.data.sampling import suits_equal_shares, training_sample
from bench.errors import UsageError, nearest, require
from bench.models.blueprint import Blueprint
from bench.planning.fingerprints import identity_in
from bench.planning.jobs import TrainJob
from bench.planning.methods import MethodTrials, identify_method, list_user_targets
from bench.planning.plan import Plan, Plans
from bench.planning.planner import Planner
from bench.planning.settings import Settings, as_list
from bench.planning.starts import Start, get_planned_start, plan_common_start
from bench.planning.threats import Laddered
from bench.resolution import is_small
from bench.store.cells import NORMAL, OUTSIDE, PGD, SWEEP, Row, shared_by_seeds
from bench.store.identity import digest
from bench.store.known_faults import find_model_fault
from bench.training import settings as training_settings
from bench.training.contract import MethodCheck
from bench.training.methods.registry import NamedMethod, bracketed
from bench.training.recipes import USUAL_OPTIMISER, Recipe, usual_choices
from bench.training.settings import RECIPE_KEYS, Training

DEFAULT_RUNG = 4
NOT_OF_A_TABLE = ("normal_epochs", "monitor_images", "start_from")


def names_other_method(settings: Settings) -> bool:
    """Return whether `method` or `rows` names any method but PGD. The papers of those train at the full ε."""
    row_methods = [str(row).rpartition(":")[0] for row in as_list(settings.rows)]
    return any(str(name).strip() not in ("", PGD) for name in [*as_list(settings.method), *row_methods])


class TrainingPlanner(Planner):
    def __init__(self, settings: Settings, default_random_eps: bool | None = None) -> None:
        """`default_random_eps` applies unless the settings or the recipe set `train.random_eps`."""
        super().__init__(settings)
        data = self.data
        if data.train is None:
            raise UsageError(
                f"{settings.dataset.root} has no train/ folder of images, so only `bench evaluate` can use it"
            )
        family = "shipped" if settings.dataset.source == "shipped" else "small" if is_small(data.shape) else "large"
        self.recipe = Recipe.of(settings.train.recipe, settings.recipes, family, RECIPE_KEYS)
        default_random_eps = not names_other_method(settings) if default_random_eps is None else default_random_eps
        train = settings.train.resolved({"random_eps": default_random_eps} | self.recipe.train)
        train.images = len(training_sample(data.train.labels, train.images)[0])
        require(train.images > 1, "training needs at least two images")
        train.batch_size = min(train.batch_size or 0, train.images)
        self.settings = replace(settings, train=train)
        self.row_threat = self._threats(self.recipe.distortions)
        self.method = cache(lambda text: NamedMethod.of(text, settings.methods, settings.method_files))
        self._tried: set[tuple] = set()
        self._method_trials: dict[tuple[str, int], MethodTrials] = defaultdict(MethodTrials)
        self._first: Start | None = None
        self._rungs_were_chosen = True

    def plan_in(self, plans: Plans, study: str = SWEEP) -> Plan:
        plan, settings = super().plan_in(plans, study), self.settings
        assert self.data.train
        as_before = suits_equal_shares(self.data.train.labels, settings.train.images)
        self.train_identity = identity_in(plan, self.data, settings.dataset, "train", as_before)
        return plan

    def add_sweep(self, plan: Plan, rungs_were_chosen: bool) -> None:
        settings, self._rungs_were_chosen = self.settings, rungs_were_chosen
        rows = list(dict.fromkeys(map(str, as_list(settings.rows))))
        require(rows, "rows is empty; name at least one distortion, or none for normal training")
        require(as_list(settings.train_rungs), "train_rungs is empty; name at least one rung, counting from 1")
        methods, columns = [self.method(str(each)) for each in as_list(settings.method)], self.column_names()
        require(methods, f"method is empty; name one, such as {PGD}")
        require(
            settings.method == PGD or any(":" not in each for each in rows),
            f"method={settings.method} would train nothing, since every entry of rows names a method of its own",
        )
        for text in rows:
            own, threats = self._parsed(text)
            for method in [own] if own else methods:
                self._add_rungs(plan, threats if method.attacks else [], method, columns, named=own is not None)

    def _add_rungs(
        self, plan: Plan, threats: list[Laddered], method: NamedMethod, columns: list[str], named: bool
    ) -> None:
        if not threats:
            # Without an attack, TRADES and the like are normal training, which all the methods of a sweep then share.
            plain = method if named or not method.attacks else self.method("+".join([PGD, *method.wrappers]))
            self.add_row(plan, [], 0, columns, plain)
            return
        length, rungs = min(len(threat.ladder) for threat in threats), as_list(self.settings.train_rungs)
        if not self._rungs_were_chosen and rungs == [DEFAULT_RUNG] and length < DEFAULT_RUNG:
            rungs = [-(-2 * length // 3)]
            plan.tell(f"{_joined(threats)} has a ladder of {length}, so it trains at rung {rungs[0]}.")
        for rung in dict.fromkeys(_checked_rung(rung, threats) for rung in rungs):
            self.add_row(plan, threats, rung, columns, method)

    def _parsed(self, text: str) -> tuple[NamedMethod | None, list[Laddered]]:
        """An entry of `rows`: `none`, `linf`, `linf+l1` or `trades:linf`."""
        method, _, train = (part.strip() for part in text.rpartition(":"))
        threats = [] if train == NORMAL else [self._named_row(name.strip()) for name in train.split("+")]
        require(len({threat.name for threat in threats}) == len(threats), f"the row {train} names a distortion twice")
        return self.method(method) if method else None, threats

    def _named_row(self, name: str) -> Laddered:
        settings = self.settings
        require(name != NORMAL, f"'{NORMAL}' is normal training, and cannot be part of a joint row")
        if name not in settings.distortions:
            require(name not in settings.methods, f"'{name}' is a method; write method={name}, or the row {name}:linf")
            require(
                nearest(name, [NORMAL, *settings.distortions]) != NORMAL,
                f"unknown row '{name}'; did you mean '{NORMAL}', for normal training?",
            )
        return self.row_threat(name)

    def add_row(
        self, plan: Plan, threats: list[Laddered], rung: int, columns: list[str], method: NamedMethod | None = None
    ) -> Row:
        settings, data, method = self.settings, self.data, method or self.method(PGD)
        for threat in threats if self.recipe.targeted else []:
            require_a_ball(threat.distortion)
        start, training = self._start(plan, method, rung, columns), self.training(threats, method)
        blueprint = start.network.blueprint
        method, optimiser_inputs = self._identify_method(plan, blueprint, threats, rung, method)
        table, changes = self._table(start, method)
        row = Row(
            name="",
            id="",
            dataset=data.name,
            arch=blueprint.name,
            recipe=table["recipe"],
            train=_joined(threats),
            title=" + ".join(threat.title for threat in threats) or "Normal",
            train_eps=[threat.ladder[rung - 1] for threat in threats],
            train_rung=rung,
            whites=[threat.distortion.white for threat in threats],
            seed=settings.seed,
            epochs=training.epochs,
            training=table,
            variant=settings.variant,
            method=method.name + bracketed(changes),
            method_title=method.title + bracketed(changes),
        )
        recipe = "" if row.recipe == "standard" else row.recipe
        name = self.row_name(row.line, row.arch, data.name, recipe, f"s{settings.seed}")
        sized = [(threat.name, self.identify_distortion(threat), threat.ladder[rung - 1]) for threat in threats]
        job = TrainJob(
            name,
            settings.dataset,
            self.train_identity,
            blueprint,
            training,
            sized,
            self.recipe.implied,
            [] if method.name == PGD else method.parts,
            start.network.source,
            start.model_id,
            data.train_identity["fingerprint"],
            start.network.inputs,
            optimiser_inputs,
        )
        record, revised = plan.catalogue.model(job.id), replace(job, revision=1)
        if (record and find_model_fault(record)) or (blueprint.source == "timm" and plan.catalogue.model(revised.id)):
            job = revised
        is_usual = not job.method and not job.source and training.optimiser["_target_"] == USUAL_OPTIMISER["_target_"]
        was_tried = bool(list_user_targets(method, training))  # To observe its reads.
        if not (is_usual or was_tried) and (key := (method.name, min(len(threats), 2))) not in self._tried:
            self._tried.add(key)
            if not plan.folder.model_record(job.id):
                self.trial(blueprint, threats, rung, method).require_a_step()
        plan.trainings[job.id] = job
        shared = shared_by_seeds(job.definition)
        if start.row:  # Each seed starts from a seed of its own.
            shared["start"] = (
                digest([start.row.line, start.row.definition]) if start.row.seed == row.seed else start.row.id
            )
        plan.claim_name(row := replace(row, name=name, id=job.id, definition=shared))
        self.attack(plan, row, blueprint, training.steps, columns)
        return row

    def _identify_method(
        self, plan: Plan, blueprint: Blueprint, threats: list[Laddered], rung: int, method: NamedMethod
    ) -> tuple[NamedMethod, list[str]]:
        """Return `method` with the identities that ids have, and the inputs of the recipe's optimiser."""
        identified = self._method_trials[method.name, min(len(threats), 2)].identify(
            tuple(threat.name for threat in threats),
            rung,
            lambda: identify_method(self.trial(blueprint, threats, rung, method), plan.extensions),
        )
        return identified.method, identified.optimiser_inputs

    def training(self, threats: list[Laddered], method: NamedMethod) -> Training:
        train = self.settings.train.changed(method.train) if method.train else self.settings.train
        fields = {key: value for key, value in vars(train).items() if key not in ("normal_epochs", "start_from")}
        fields |= {"joint": train.joint if len(threats) > 1 else None, "optimiser": self.recipe.optimiser}
        fields["batch_size"] = min(fields["batch_size"], fields["images"])
        if not threats:
            epochs = method.train.get("epochs") or train.normal_epochs or train.epochs
            fields |= {"steps": 0, "random_eps": False, "ramp": 0.0, "epochs": epochs}
        return Training(**fields, seed=self.settings.seed, targeted=self.recipe.targeted)

    def trial(self, blueprint: Blueprint, threats: list[Laddered], rung: int, method: NamedMethod) -> MethodCheck:
        sized = [(threat.distortion, threat.ladder[rung - 1]) for threat in threats]
        return MethodCheck(method, blueprint, self.training(threats, method), sized, self.data, self.planning_device)

    @cached_property
    def _shared(self) -> dict[str, Any]:
        """What the rows of one table agree on."""
        recipe, shared = self.recipe, asdict(self.settings.train)
        usual = usual_choices(recipe.implied)
        return {
            "trainer": training_settings.VERSION,
            "train_data": self.train_identity["fingerprint"],
            "model": self.settings.model.source,
            **{key: value for key, value in shared.items() if key not in NOT_OF_A_TABLE},
            **{key: getattr(recipe, key) for key, value in usual.items() if getattr(recipe, key) != value},
        }

    def _table(self, start: Start, method: NamedMethod) -> tuple[dict[str, Any], dict[str, Any]]:
        """A fine-tuned row joins the table of the row that it starts from, and its name says what it does otherwise."""
        if start.row is None or start.row.recipe == OUTSIDE:
            first = start.row.train if start.row else start.checkpoint
            return self._shared | {"model": start.network.blueprint.source}, {"start_from": first} if first else {}
        if method.train.get("start_from"):
            return start.row.training, {}
        own = self._shared | {"model": start.network.blueprint.source}
        changes = {key: value for key, value in own.items() if value != start.row.training.get(key)}
        return start.row.training, {"start_from": start.row.line, **changes}

    def _start(self, plan: Plan, method: NamedMethod, rung: int, columns: list[str]) -> Start:
        if parent := method.train.get("start_from"):
            own, threats = self._parsed(str(parent))
            require(not (own and own.train.get("start_from")), f"{parent} is itself fine-tuned; use train.start_from")
            parents_rung = _checked_rung(rung or as_list(self.settings.train_rungs)[0], threats) if threats else 0
            return get_planned_start(plan, self.add_row(plan, threats, parents_rung, columns, own))
        self._first = self._first or plan_common_start(self, plan)
        return self._first


def _joined(threats: list[Laddered]) -> str:
    return "+".join(threat.name for threat in threats) or NORMAL


def _checked_rung(rung: Any, threats: list[Laddered]) -> int:
    shortest = min(threats, key=lambda threat: len(threat.ladder))
    require(
        type(rung) is int and 1 <= rung <= len(shortest.ladder),
        f"train_rungs has {rung!r}, but the ladder of {shortest.name} has the rungs 1 to {len(shortest.ladder)}",
    )
    return rung
