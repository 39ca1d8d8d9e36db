"""Puts the page together."""

import base64
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.report.page import drawings, exhibits, grid, markup, record, setting, side_by_side, terms
from bench.report.page.answer import answer
from bench.report.page.attachments import Attachments
from bench.report.page.cell_data import cell_data
from bench.report.page.curves import curves
from bench.report.page.names import counted, listed
from bench.report.page.section import Section


def page(sections: list[Section], cells: bytes, examples: dict[str, bytes], warnings: list[str]) -> str:
    """`cells` is cells.csv, and `examples` has pictures by row name."""
    attachments = Attachments()
    templates = Environment(
        loader=PackageLoader("bench.report"),
        autoescape=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    templates.globals |= {"attachments": attachments, "terms": terms.TERMS, "drawings": drawings}
    templates.globals |= {"doubt": markup.doubt, "entries": markup.entries, "term": markup.term}
    templates.filters |= {
        "counted": counted,
        "listed": listed,
        "with_terms": markup.with_terms,
        "tenths": "{:z.1f}".format,
    }
    titles = setting.table_titles([section.measured for section in sections])
    models = {name: title for section in reversed(sections) for name, title in section.names.models.items()}
    return templates.get_template("index.html.jinja").render(
        tables=[
            {"id": f"t{number}", "title": title, **_table(section, attachments)}
            for number, (section, title) in enumerate(zip(sections, titles, strict=True), 1)
        ],
        data=listed(dict.fromkeys(setting.data_title(section.measured) for section in sections)),
        same_threats=len({frozenset(each.threat for each in section.measured.table.columns) for section in sections})
        == 1,
        comparisons=list(side_by_side.comparisons(sections)),
        examples=[(models.get(name, name), base64.b64encode(content).decode()) for name, content in examples.items()],
        published=exhibits.published_uar(sections[0], attachments) if sections else None,
        cells=attachments.download("cells.csv", cells),
        warnings=warnings,
        version=version("crossthreat"),
    )


def _table(section: Section, attachments: Attachments) -> dict[str, Any]:
    measured, names = section.measured, section.names
    first, summary = measured.table.columns[0], section.tables.get("transfer_summary")
    return {
        "names": names,
        "one_size": section.results.has_one_rung,
        "finished": len(measured.records),
        "wanted": len(names.models) * len(names.attacks),
        "facts": setting.facts(section),
        "weakness": setting.weakness(first.protocol),
        "checked": first.protocol["checks"],
        "answer": answer(section, attachments),
        "views": list(grid.views(section)),
        "filters": grid.filters(section),
        "heat_map": section.downloads("heat_map", attachments),
        "gallery": section.downloads("gallery", attachments),
        "cell_data": attachments.add(cell_data(section)),
        "exhibits": exhibits.matrices(section, attachments) | curves(section, attachments),
        "listings": exhibits.listings(section, attachments),
        "transfer": {} if summary is None else summary.dropna(subset="mean").to_dict("index"),
        "distortions": exhibits.distortions(section),
        "flags": record.raised(section, "flags"),
        "flagged": sum(bool(each["flags"]) for each in measured.records.values()),
        "escalations": record.raised(section, "escalated_by"),
        "transfer_broken": record.transfer_broken(section),
        "jobs": record.jobs(section, attachments),
    }
