"""HTML that is not left to the templates: links within text, and the entries of tables."""

import re
from html import escape

from markupsafe import Markup

from bench.report.labels import DOUBT
from bench.report.page.sheets import Entry, Line
from bench.report.page.terms import TERMS


def doubt(table: str, flag: str = "") -> Markup:
    """The † that links to a flag of the table with this id, or to them all."""
    link = Markup('<a class="flag" href="#{}-{}" title="Failed a check. See what that means">{}</a>')
    return link.format(table, f"flag-{flag}" if flag else "flags", DOUBT)


def term(name: str, text: str = "") -> Markup:
    """A word that shows its meaning."""
    return Markup('<a class="term" href="#term-{}">{}</a>').format(name.replace(" ", "-"), text or name)


def with_terms(text: str) -> Markup:
    """With each of our own terms explained where it first comes."""
    waiting = set(TERMS)

    def explained(found: re.Match) -> str:
        is_first = found[1] in waiting
        waiting.discard(found[1])
        return term(found[1], found[0]) if is_first else found[0]

    return Markup(re.sub(r"\b(ladder mean|ladder|rung|ATA|UAR|collapsed)s?\b", explained, escape(text)))


def entries(line: Line, table: str) -> Markup:
    """A large page has 10⁵ of them, which a template would take seconds over."""
    return Markup("".join([_entry(entry, table) for entry in line.entries]))


def _entry(entry: Entry, table: str) -> str:
    kinds = f' class="{entry.kinds.strip()}"' if entry.kinds else ""
    shade = "" if entry.shade is None else f' style="--v:{entry.shade}"'
    marks = entry.marks.replace(DOUBT, doubt(table, entry.flag)) if table and DOUBT in entry.marks else entry.marks
    spread = f"<small>{escape(entry.spread)}</small>" if entry.spread else ""
    return f"<td{kinds}{shade}>{escape(entry.text)}{marks}{spread}</td>"
