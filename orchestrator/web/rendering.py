"""The Jinja environment and its filters."""

from datetime import datetime
from functools import cache

import jinja2
from markupsafe import Markup

from orchestrator.jobs.records import now
from orchestrator.web.notes.evidence import sentences
from orchestrator.web.overrides import overrides
from orchestrator.web.page_call import Html
from orchestrator.web.signals import sentence, signals
from orchestrator.web.text import in_page_words, markdown, visible, without_terminal_codes
from orchestrator.wording import money, plural


def duration(milliseconds: int) -> str:
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60}m"
    return f"{minutes}m {seconds}s" if minutes else f"{seconds}s"


def ago(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{plural(int(seconds // length), unit)} ago"
    return "just now"


def _finalize(value: object) -> object:
    return value if isinstance(value, Markup | int) else visible(str(value))


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("orchestrator.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    wording = (money, duration, plural, ago, sentence)
    for function in (*wording, markdown, in_page_words, without_terminal_codes):
        environment.filters[function.__name__] = function
    environment.globals.update(signals=signals, overrides=overrides, evidence_in_words=sentences)
    return environment


def render(html: Html, root: str) -> str:
    """Render a template. `root` is the prefix of the page's own paths."""
    return templates().get_template(html.template).render(html.values, root=root)
