"""The HTML templates, which escape all that is put into them."""

import base64
import hashlib
from typing import Any

import jinja2

from unmar.files.writing import SOFTWARE

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("unmar.app"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_STATIC = jinja2.PackageLoader("unmar.app", "static")


def render(template: str, **values: Any) -> str:
    helpers = {"software": SOFTWARE, "static": _static, "script_hash": _script_hash}
    return _TEMPLATES.get_template(template).render(**helpers, **values)


def _static(*names: str) -> str:
    """Files of the page, for a report to hold."""
    return "\n".join(_STATIC.get_source(_TEMPLATES, name)[0] for name in names)


def _script_hash(script: str) -> str:
    """What a content security policy needs in order to run this script and no other."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"
