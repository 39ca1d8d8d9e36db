"""`bench status`."""

from argparse import Namespace
from collections import Counter

from bench.cli.terminal import counted, print_table, printable
from bench.launch.slurm import findings
from bench.launch.status import FAILED, MISSING, QUEUED, RUNNING, STATES, JobState, Status
from bench.planning.launcher import REPORT
from bench.store.catalogue import Catalogue
from bench.store.cells import OUTSIDE
from bench.store.folder import SweepFolder
from bench.store.outdated import outdated_notes
from bench.store.tables import Table


def main(options: Namespace) -> int:
    folder = SweepFolder.existing(options.folder)
    status = Status(first := Catalogue(folder))
    jobs: dict[str, tuple[str, JobState]] = {}
    for catalogue in [first, *(Catalogue(folder, study) for study in first.studies[1:])]:
        for table in catalogue.tables:
            own, lines = _states(table, status)
            # A try that came to nothing, and was then repeated with other settings, is of no more interest.
            is_idle = table.is_empty and not any(job.state in (QUEUED, RUNNING) for _, job in own.values())
            if is_idle and any(other.repeats(table) for other in catalogue.tables):
                continue
            jobs |= own
            print(f"{catalogue.study}: {table.name}")
            print_table(["row", "training", *(column.attack for column in table.columns)], lines)
            print()
        if entries := catalogue.rows_without_cells:
            trainings = [(entry, status.training(entry.row)) for entry in entries]
            jobs |= {
                entry.row.id: (f"train {entry.row.name}", job)
                for entry, job in trainings
                if entry.row.recipe != OUTSIDE and not entry.outdated
            }
            print(f"{catalogue.study}: rows without cells; `bench attack` adds cells, and `bench remove` deletes a row")
            lines = [
                [entry.row.name, entry.row.id, f"outdated: {entry.outdated}" if entry.outdated else job.state]
                for entry, job in trainings
            ]
            print_table(["row", "model", "training"], lines, left=3)
            print()
        for line in outdated_notes(catalogue.cells):
            print(printable(line))

    counts = Counter(job.state for _, job in jobs.values())
    print(f"{counted(len(jobs), 'job')}: {', '.join(f'{counts[state]} {state}' for state in STATES if counts[state])}")
    report, page = status.unfinished(REPORT), folder.report / "index.html"
    if report.state in (QUEUED, RUNNING):
        print(f"report: {report.state}")
    elif folder.failure(REPORT).exists() or (report.state == FAILED and not page.exists()):
        jobs[REPORT] = "the report", report
    else:
        print(f"report: {page if page.exists() else MISSING}")
    for line in [*status.waiting(), *findings.lines(folder)]:
        print(printable(line))
    for title, job in jobs.values():
        if job.state == FAILED:
            print(printable(f"failed: {title}: {job.cause}"), f"  log: {job.log}", sep="\n")
    for warning in filter(None, [*folder.damaged, status.warning]):
        print(warning)
    return 0


def _states(table: Table, status: Status) -> tuple[dict[str, tuple[str, JobState]], list[list[str]]]:
    """The table's jobs with their titles, and its lines."""
    jobs, lines = {}, []
    for row in table.rows:
        if row.recipe != OUTSIDE:
            jobs[row.id] = f"train {row.name}", status.training(row)
        line = [row.name, jobs[row.id][1].state if row.id in jobs else ""]
        for column in table.columns:
            if cell := table.cells.get((row.name, column.attack)):
                jobs[cell.id] = f"attack {row.name} with {column.attack}", status.evaluation(cell)
            line.append(jobs[cell.id][1].state if cell else "")
        lines.append(line)
    return jobs, lines
