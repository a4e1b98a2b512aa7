"""The HTML templates, which escape all that is put into them."""

import base64
import hashlib
from importlib.resources import files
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


def render(template: str, **values: Any) -> str:
    helpers = {"software": SOFTWARE, "static": _static, "script_hash": _script_hash}
    return _TEMPLATES.get_template(template).render(**helpers, **values)


def _static(*names: str) -> str:
    """Files of the page, for a report to hold. Lines end as a browser reads them."""
    return "\n".join((files("unmar.app") / "static" / name).read_text("utf-8") for name in names)


def _script_hash(script: str) -> str:
    """What a content security policy needs in order to run this script and no other."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"
