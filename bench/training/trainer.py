"""The training loop. A method's hooks are given the trainer, and may use what has no underscore."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bench.control import Control, Interrupted
from bench.data.batches import read_tensors, training_batches
from bench.data.decoding import is_streamed
from bench.data.sampling import training_sample
from bench.data.source import Data
from bench.devices.fast_path import SEARCH_RENDER, FastPath
from bench.distortions.base import Distortion
from bench.distortions.search_render import search_render_fault
from bench.draws import Draws
from bench.errors import UsageError, require
from bench.models.blueprint import Blueprint
from bench.models.layout import laid_out
from bench.models.model_state import load_state
from bench.models.randomness import seed_generators
from bench.models.surrogate import Surrogate, probe_size
from bench.models.unregistered import collect_scalars, move_model
from bench.training import state
from bench.training.adversary import Adversary
from bench.training.checkpoint import Progress, read_unregistered, resume, save_checkpoint
from bench.training.curves import Curves, curves_in
from bench.training.distributed import ProcessGroup
from bench.training.methods.base import Method, Weights, state_of
from bench.training.recipes import built_optimiser
from bench.training.settings import Training
from bench.training.step import TrainingStep


class Trainer:
    def __init__(
        self,
        blueprint: Blueprint,
        training: Training,
        distortions: list[tuple[Distortion, float]],
        data: Data,
        device: torch.device,
        fast: FastPath,
        method: Method | None = None,
        first_weights: Mapping[str, Tensor] | None = None,
        build_seed: int | None = None,
        checkpoint: Path | None = None,
    ) -> None:
        """`build_seed` is that of the model that `first_weights` are from. `checkpoint` need not exist."""
        assert data.train
        self.training, self.distortions, self.device = training, distortions, device
        self.seed, self.epochs, self.steps_per_epoch = training.seed, training.epochs, training.steps_per_epoch
        self.classes, self.method = len(data.classes), method or Method()
        self.split, self._fast, self._processes = data.train, fast, ProcessGroup(device)
        self.sample, self.held_out = training_sample(data.train.labels, training.images)
        self._progress, self._control, self._readers = Progress(), Control(), 1
        self._probe, _ = read_tensors(data.train, self.sample[: probe_size(data.shape)], device)
        self._faulty = []
        for number, (distortion, eps) in enumerate(distortions):
            if fault := search_render_fault(distortion, self._probe, [eps / 4, eps]):
                fast.drop(SEARCH_RENDER, fault)
                self._faulty.append(number)

        build_seed = training.seed if build_seed is None else build_seed
        seed_generators(build_seed)
        model = move_model(blueprint.build(), device)
        self._initial_scalars = collect_scalars(model)
        if build_seed != training.seed:
            seed_generators(training.seed)
        if first_weights:
            load_state(model, first_weights, self._probe)
        # The surrogate copies unregistered tensors once, so a resumed training must restore them before that.
        if checkpoint and (unregistered := read_unregistered(checkpoint)):
            load_state(model, model.state_dict() | unregistered, self._probe)
        self._layout = laid_out(move_model(model, device).eval(), self._probe)
        self.model = self._processes.prepare(model, self._probe).eval()
        self.learn = self._step_for(self.model, self.optimiser(self.model), self.method)
        self.adversary = self.learn.adversary
        self._other_steps: dict[tuple[int, ...], TrainingStep] = {}
        state.move(self.method, device)
        self.method.start(self.model, self)

    @property
    def step(self) -> int:
        """How many steps are done."""
        return self._progress.step

    @property
    def epoch(self) -> int:
        """How many epochs are done."""
        return self.step // self.steps_per_epoch

    def collect_changed_scalars(self) -> dict[str, Tensor]:
        """Return the model's numeric attributes that differ from a new model's, such as an annealed temperature."""
        initial, current = self._initial_scalars, collect_scalars(self.model)
        return {name: value for name, value in current.items() if name not in initial or value != initial[name]}

    def optimiser(self, model: nn.Module) -> Optimizer:
        """A new one, as the recipe has it."""
        training, rate = self.training, torch.zeros((), device=self.device)
        for_graphs = self.device.type == "cuda" or self._fast.graphs
        return built_optimiser(training.optimiser, model.parameters(), rate, training.weight_decay, for_graphs)

    def total(self, values: Tensor) -> Tensor:
        """The sum over all the processes that share this training."""
        return self._processes.total(values)

    def robust_accuracy(self, weights: Weights, steps: int = 10) -> float:
        """In percent, on the held-out training images, under the row's distortions at their full size."""
        require(len(self.held_out), "the training split is too small to hold any images out, so none can be measured")
        with self._with_weights(weights):
            return self._accuracies(self.held_out, steps)[1]

    def repeat_epoch(self, model: nn.Module, optimiser: Optimizer, method: Method) -> None:
        """Trains another model, by a method's views, loss and update, on the batches of the epoch just ended."""
        key = id(model), id(optimiser), id(method)
        if key not in self._other_steps:
            self._other_steps[key] = self._step_for(model.eval(), optimiser, method)
        steps = range(self.step - self.steps_per_epoch, self.step)
        with self._batches(steps) as batches:
            for step, batch in zip(steps, batches, strict=True):
                self._other_steps[key](step, *batch)
                # A hook that is half done cannot be saved, so the last checkpoint stands.
                if self._processes.any(self._control.stop_requested())[0]:
                    raise Interrupted

    def run(self, checkpoint: Path, control: Control, readers: int = 1, curves: Path | None = None) -> Progress:
        """Trains on from the checkpoint, and leaves the result in `model`. If asked, saves and raises `Interrupted`."""
        self._control, self._readers = control, readers
        self._progress = resume(checkpoint, self.model, self.learn.optimiser, self.method)
        with (
            self._batches(range(self.step, self.training.total_steps)) as batches,
            curves_in(curves if self._processes.is_main else None, self.step) as drawn,
        ):
            try:
                self._train(batches, checkpoint, drawn)
            except torch.OutOfMemoryError as error:
                raise UsageError(
                    f"train.batch_size={self.training.batch_size} does not fit in the GPU's memory; lower it, or on "
                    "Slurm share it among more GPUs with launcher.train.gpus"
                ) from error
        self._load(self.method.result(self.model))
        self._require_finite()
        return self._progress

    def _step_for(self, model: nn.Module, optimiser: Optimizer, method: Method) -> TrainingStep:
        training, fast, network = self.training, self._fast, model
        # On a GPU the update runs in bfloat16 too, if the surrogate finds that accurate enough.
        if self.distortions or (fast.half and self.device.type == "cuda"):
            network = Surrogate(model, self._probe, fast, -(-training.batch_size // self._processes.size))  # type: ignore[assignment]
        adversary = Adversary(network, self.distortions if method.attacks else [], training, self.classes, self._faulty)
        shifts = not is_streamed(self.split)
        return TrainingStep(model, optimiser, method, adversary, shifts, self._layout, self._processes, fast)

    def _train(self, batches: Iterator[tuple], checkpoint: Path, curves: Curves) -> None:
        progress, control, saved = self._progress, self._control, time.monotonic()
        started = saved - progress.seconds
        for batch in batches:
            self.learn(progress.step, *batch)
            progress.step += 1
            with torch.no_grad():
                self.method.after_step(self.model, self)
            curves.step(progress.step, self.learn.loss, self.training.rate(progress.step - 1))
            if progress.step % self.steps_per_epoch == 0:
                self._end_epoch()
                curves.epoch(progress.step, progress.history[-1])
            progress.seconds = time.monotonic() - started
            control.report(progress.step / self.training.total_steps)
            stop, due = self._processes.any(
                control.stop_requested(), time.monotonic() - saved >= control.checkpoint_seconds
            )
            if (stop or due) and self._processes.is_main:
                save_checkpoint(
                    checkpoint, self.model, self.learn.optimiser, self.method, progress, self.collect_changed_scalars()
                )
            if stop:
                raise Interrupted
            saved = time.monotonic() if due else saved

    def _batches(self, steps: range) -> closing:
        order, augment = self._order(steps), self.training.augment
        return closing(training_batches(self.split, self.sample, order, augment, self.device, self._readers))

    def _order(self, steps: range) -> Iterator[tuple[np.ndarray, Draws]]:
        training = self.training
        mine = np.array_split(np.arange(training.batch_size), self._processes.size)[self._processes.rank]
        draws = Draws.seeded(training.seed, torch.from_numpy(mine))
        for step in steps:
            epoch, place = divmod(step, training.steps_per_epoch)
            if place == 0 or step == steps.start:
                shuffled = np.random.RandomState([training.seed, epoch]).permutation(training.images)
            yield shuffled[place * training.batch_size + mine], draws.fork(step)

    @torch.no_grad()
    def _end_epoch(self) -> None:
        self._require_finite()
        self._processes.share_statistics(self.model)
        self.method.after_epoch(self.model.eval(), self)
        measured: dict[str, float | None] = {"epoch": self.epoch}
        for name, indices in (("train", self.sample), ("held_out", self.held_out)):
            indices = indices[: self.training.monitor_images]
            clean, robust = self._accuracies(indices, self.training.steps) if len(indices) else (None, None)
            measured |= {f"{name}_clean": clean, f"{name}_robust": robust if self.distortions else None}
        self._progress.history.append(measured)

    def _require_finite(self) -> None:
        weights = [each.detach() for each in self.model.parameters()]
        finite = torch.stack([self.learn.loss, *torch._foreach_norm(weights, 1)]).isfinite().all()
        require(finite, f"training diverged in epoch {self.epoch} (the loss is not finite); lower train.learning_rate")

    @contextmanager
    def _with_weights(self, weights: Weights) -> Iterator[None]:
        """In the model itself, whose surrogate has been checked."""
        own = {name: value.clone() for name, value in self.model.state_dict().items()}
        self._load(weights)
        yield
        self.model.load_state_dict(own)

    def _load(self, weights: Weights) -> None:
        try:
            self.model.load_state_dict(state_of(weights))
        except (RuntimeError, TypeError) as error:
            raise UsageError(
                f"the method's result() must be the model, a copy of it or its state dict: {str(error)[:300]}"
            ) from error

    @torch.no_grad()
    def _accuracies(self, indices: np.ndarray, steps: int) -> tuple[float, float]:
        """Clean and robust. The processes take the batches in turn."""
        processes, adversary = self._processes, self.adversary.at_full_size(steps)
        self.model.eval()
        if isinstance(adversary.network, Surrogate):
            adversary.network.refresh()
        counts = torch.zeros(2, dtype=torch.long, device=self.device)
        size = max(1, self.training.batch_size // processes.size)
        for first in range(0, len(indices), size)[processes.rank :: processes.size]:
            batch = indices[first : first + size]
            images, labels = read_tensors(self.split, batch, self.device)
            correct = survived = self.model(images).argmax(1) == labels
            if self.distortions:
                draws = Draws.seeded(self.seed, torch.from_numpy(batch).to(self.device)).fork("monitor")
                survived = correct & (self.model(adversary.attack(images, labels, draws)).argmax(1) == labels)
            counts += torch.stack([correct.sum(), survived.sum()])
        clean, robust = self.total(counts).tolist()
        return 100 * clean / len(indices), 100 * robust / len(indices)
