"""Which row is best: on average, against all the attacks at once, and against each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from bench.report import labels
from bench.report.page import sheets
from bench.report.page.attachments import Attachments
from bench.report.page.names import listed
from bench.report.page.section import Section
from bench.report.page.sheets import Entry, Head, Line, Sheet
from bench.report.ranking import BEHIND, FLAGGED, NEAR_TIE, RANKED, UNFINISHED
from bench.store.cells import NORMAL

FEWEST_LEADERS, MOST_LEADERS = 5, 10


class Placed(NamedTuple):
    """A line of a ranking."""

    line: str
    title: str
    status: str
    accuracy: float
    ci_low: float
    ci_high: float
    std: float
    seeds: int
    behind: float
    behind_low: float
    behind_high: float
    in_doubt: bool


@dataclass
class Verdict:
    ranked: list[Placed]
    """Best first."""
    passed_over: list[Placed]
    """Those that score more than the best, but failed a check."""

    @classmethod
    def of(cls, section: Section, ranking: pd.DataFrame) -> "Verdict":
        placed = [Placed(line, section.names.lines[line], *rest) for line, *rest in ranking.itertuples(name=None)]
        return cls(*([each for each in placed if each.status in wanted] for wanted in (RANKED, (FLAGGED,))))

    @property
    def best(self) -> Placed | None:
        """None where no row keeps an image, since nothing is won there."""
        return self.ranked[0] if self.ranked and self.ranked[0].accuracy > 0 else None

    @property
    def near_ties(self) -> list[Placed]:
        return [each for each in self.ranked if each.status == NEAR_TIE]

    @property
    def runner_up(self) -> Placed | None:
        return next((each for each in self.ranked if each.status == BEHIND), None)


def answer(section: Section, attachments: Attachments) -> dict[str, Any]:
    names = section.names
    ranking = section.ranking(names.attacks)
    overall = Verdict.of(section, ranking)
    leaders = overall.ranked[: min(max(len(overall.near_ties) + 2, FEWEST_LEADERS), MOST_LEADERS)]
    normal = next((each for each in overall.ranked if names.seeds[each.line][0].train == NORMAL), None)
    leaders += [normal] if normal and normal not in leaders else []
    winners, table = _winners(section)
    return {
        "overall": overall,
        "leaders": [(overall.ranked.index(each) + 1, each) for each in leaders],
        "top": sheets.top_of(pd.DataFrame([each.ci_high for each in leaders])),
        "normal": normal,
        "is_adversarial": bool(overall.best and names.seeds[overall.best.line][0].train_eps),
        "clean": section.tables["grid_with_clean"]["clean"].to_dict(),
        "collapsed": [title for line, title in names.lines.items() if line in section.collapsed],
        "unfinished": int((ranking["status"] == UNFINISHED).sum()),
        "downloads": attachments.table("ranking", ranking),
        "winners": winners,
        "winners_downloads": attachments.table("best_rows", table),
    }


def _winners(section: Section) -> tuple[Sheet, pd.DataFrame]:
    """The best row by each attack's ladder mean, and by the union."""
    names = section.names
    contests = [
        (attack, title, names.size(attack, None), section.ranking([attack])) for attack, title in names.attacks.items()
    ]
    if len(names.in_union) > 1:
        contests.append(("union", "Union", "each attack's own", section.ranking(names.in_union, union=True)))
    lines, records, notes = [], [], []
    for key, title, sizes, ranking in contests:
        verdict = Verdict.of(section, ranking)
        if best := verdict.best:
            ties = [each.title for each in verdict.near_ties]
            entries = [
                Entry(best.title, kinds="words"),
                Entry(f"{best.accuracy:.1f}", marks=labels.DOUBT * best.in_doubt, kinds="best"),
                Entry(f"{best.ci_low:.1f}–{best.ci_high:.1f}", kinds="quiet"),
                Entry(listed(ties, 1) or "none", kinds="words"),
            ]
            tied = ";".join(each.line for each in verdict.near_ties)
            records.append((key, best.line, best.accuracy, best.ci_low, best.ci_high, tied, best.in_doubt))
        else:
            reason = "No row keeps an image" if verdict.ranked else "No row is ranked"
            entries = [Entry(reason, kinds="words gap"), *(Entry("") for _ in range(3))]
        lines.append(Line(title, [*entries, Entry(sizes, kinds="words quiet")]))
        if verdict.passed_over:
            higher = listed((f"{each.title} ({each.accuracy:.1f})" for each in verdict.passed_over), 3)
            notes.append(f"{title}: {higher} scored more, but failed a check.")
    words = {"class": "words"}
    heads = [
        Head("Best row", marks=words),
        Head("Accuracy" if section.results.has_one_rung else "Ladder mean"),
        Head("95% interval"),
    ]
    columns = ["attack", "best", "accuracy", "ci_low", "ci_high", "near_ties", "in_doubt"]
    return Sheet(
        "Attack", [*heads, Head("Near ties", marks=words), Head("Sizes ε", marks=words)], lines, notes
    ), pd.DataFrame(records, columns=columns)
