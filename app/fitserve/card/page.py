"""Writes a card as one HTML page that runs and loads nothing."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fitserve.card import formats
from fitserve.card.contents import Card

_STYLE = (files("fitserve.card") / "templates/card.css").read_text(encoding="utf-8")
_STYLE_HASH = b64encode(sha256(_STYLE.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; img-src data:; style-src 'sha256-{_STYLE_HASH}'; "
    "base-uri 'none'; form-action 'none'"
)

_TEMPLATES = Environment(
    loader=PackageLoader("fitserve.card"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=formats.bounded,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= formats.FILTERS


def write_card(card: Card) -> str:
    page = _TEMPLATES.get_template("card.html")
    return page.render(vars(card), card=card, policy=Markup.escape(POLICY), style=Markup(_STYLE))
