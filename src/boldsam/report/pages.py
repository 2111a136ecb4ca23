"""Filling a template, to give one HTML file that needs no other and can reach no network."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from boldsam._core.text import printable


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"


def _shown(value: Any) -> Any:
    """Spell out control characters, which could hide or reorder a name."""
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return printable(value) if is_plain and not value.isprintable() else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("boldsam.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "share": "{:.1%}".format}
    return environment


def macros() -> Any:
    """Return the pieces of HTML that `parts.html` defines, as functions."""
    return _environment().get_template("parts.html").module


def rendered(template: str, script: str | None = None, **context: Any) -> bytes:
    """Fill a template. The browser is told to run no other script than this one of ours."""
    environment, policy = _environment(), "default-src 'none'; style-src 'unsafe-inline'"
    policy += "; img-src data:; media-src data:; base-uri 'none'; form-action 'none'"
    code = script and environment.get_template(script).render()
    if code:
        policy += f"; script-src 'sha256-{b64encode(sha256(code.encode()).digest()).decode()}'"
    page = environment.get_template(template)
    return page.render(policy=policy, script=Markup(code or ""), **context).encode()
