"""Where things are in a sweep folder, and which of them are finished. docs/format.md describes the files."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from bench.errors import require
from bench.store.files import DamagedFile, read_bytes, read_json, write_json, write_whole
from bench.store.identity import slug
from bench.store.known_faults import find_evaluation_fault
from bench.store.records import Record, are_outcomes_of, is_eval_record, is_model_record

FORMAT = 3
SET_ASIDE = "."
"""Between the id of a cell that measured earlier weights, and their digest."""


class SweepFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().absolute()
        self.scratch = self.path / "scratch"
        self.data_roots = self.scratch / "data_roots.json"
        self.code_snapshots = self.scratch / "code"
        self.digest_cache = self.scratch / "digests"
        self.report = self.path / "report"
        self.gallery = self.path / "gallery"
        self.plans = self.path / "plans"
        self.transfers = self.path / "transfers"
        self.adversarial = self.path / "examples"
        self.damaged: dict[str, None] = {}
        """A line for each damaged file met so far. Its job counts as not done."""
        require(not self.path.is_file(), f"{path} is a file, not a sweep folder")
        marker = self.read(self.path / "sweep.json")
        self._format = marker["format"] if isinstance(marker, dict) and type(marker.get("format")) is int else 0
        self.exists = bool(self._format or self.plan_files())
        require(
            self._format <= FORMAT,
            f"{path} has format {self._format}, and this version reads up to {FORMAT}; upgrade crossthreat",
        )

    @classmethod
    def existing(cls, path: Path | str) -> "SweepFolder":
        folder = cls(path)
        require(folder.exists, f"{path} is no sweep folder (it has no sweep.json); give the `out` of a `bench run`")
        return folder

    def require_room(self) -> None:
        """A folder that is no sweep yet must have nothing that a sweep would write over."""
        taken = [self.path / "sweep.json", *(self.path / "calibration").glob("*"), *self.report.glob("[!.]*")]
        for file in [] if self.exists else filter(Path.exists, taken):
            # Another command may have made the sweep in the meantime.
            require(
                SweepFolder(self.path).exists,
                f"{file} is not ours, and a sweep might write over it; choose another `out`",
            )

    def create(self) -> None:
        """An earlier format needs no other change, but earlier versions cannot read what will be added."""
        self.require_room()
        if self._format != FORMAT:
            write_json(self.path / "sweep.json", {"format": FORMAT})
        self.exists, self._format = True, FORMAT

    def plan_files(self) -> list[Path]:
        return sorted(self.plans.glob(f"{'[0-9]' * 6}-{'[0-9a-f]' * 16}.json"))

    def model(self, model_id: str) -> Path:
        return self.path / "models" / model_id

    def weights(self, model_id: str) -> Path:
        return self.model(model_id) / "weights.safetensors"

    def evaluation(self, eval_id: str) -> Path:
        return self.path / "evals" / eval_id

    def outcomes(self, eval_id: str) -> Path:
        return self.evaluation(eval_id) / "outcomes.parquet"

    def chunk(self, eval_id: str, model: Record, number: int) -> Path:
        return self.evaluation(eval_id) / f"chunk-{model['weights_digest']}-{number}.parquet"

    def examples(self, model_id: str) -> Path:
        return self.gallery / f"examples-{model_id}.png"

    def failure(self, job_id: str) -> Path:
        return self.scratch / "failures" / f"{job_id}.json"

    def read(self, file: Path | str) -> Any:
        try:
            return read_json(file)
        except DamagedFile as error:
            self.damaged[str(error)] = None
            return None

    def model_record(self, model_id: str) -> Record | None:
        record = self.read(file := f"{self.path}/models/{model_id}/record.json")
        return record if record is None or is_model_record(record) else self.report_damage(file)

    def eval_record(self, eval_id: str, model: Record | None = None) -> Record | None:
        """The finished evaluation. With `model`, only if it measured those weights and has no known fault."""
        home = f"{self.path}/evals/{eval_id}"
        record = self.read(f"{home}/record.json")
        if record is None:
            return None
        if not is_eval_record(record):
            return self.report_damage(f"{home}/record.json")
        if model and (model["weights_digest"] != record["weights_digest"] or find_evaluation_fault(record)):
            return None
        try:
            is_whole = are_outcomes_of(record, read_bytes(f"{home}/outcomes.parquet"))
        except FileNotFoundError:
            is_whole = False
        return record if is_whole else self.report_damage(f"{home}/outcomes.parquet")

    def make_way(self, eval_id: str, model: Record) -> None:
        """Before a cell is measured on new weights, its result on the earlier ones gets a folder of its own."""
        record = self.eval_record(eval_id)
        if record and not self.eval_record(eval_id, model):
            home = self.evaluation(f"{eval_id}{SET_ASIDE}{slug(record['weights_digest'])}")
            for name in ("outcomes.parquet", "record.json"):
                write_whole(home / name, (self.evaluation(eval_id) / name).read_bytes())
            (self.evaluation(eval_id) / "record.json").unlink()

    def set_aside(self) -> dict[str, list[str]]:
        """For a cell's id, those of its results on earlier weights."""
        found = defaultdict(list)
        for name in sorted(file.name for file in (self.path / "evals").glob(f"*{SET_ASIDE}*")):
            found[name.partition(SET_ASIDE)[0]].append(name)
        return found

    def finish(self, job: Path, record: Record) -> None:
        """Mark a job as done, and clear away what it kept for resuming."""
        write_json(job / "record.json", record | {"format": FORMAT})
        for pattern in ("checkpoint.*", "chunk-*", ".*.draft"):
            for leftover in job.glob(pattern):
                leftover.unlink(missing_ok=True)

    def report_damage(self, file: Path | str) -> Record | None:
        """Always None, which is what a damaged record counts as."""
        self.damaged[str(DamagedFile(file))] = None
        return None
