"""The web console: plain files in `static`, which use the same API as any other client."""

import json
from pathlib import Path

from fitserve.schemas.algorithms import CHOICES

FILES = Path(__file__).with_name("static")
_POLICY = {
    "default-src": "'none'",
    "script-src": "'self'",
    "style-src": "'self'",
    # A plot needs the token, so it is fetched and then shown from memory.
    "img-src": "'self' blob:",
    "connect-src": "'self'",
    "base-uri": "'none'",
    "form-action": "'none'",
    "frame-ancestors": "'none'",
    # With no policy to make trusted markup, the browser refuses to parse any text as markup.
    "require-trusted-types-for": "'script'",
    "trusted-types": "'none'",
}
HEADERS = {
    "Content-Security-Policy": "; ".join(f"{name} {value}" for name, value in _POLICY.items()),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # A browser asks each time whether a file has changed, so an upgrade never mixes releases.
    "Cache-Control": "no-cache",
}


def write_algorithms() -> str:
    """Return `algorithms.js`, the one module that is no file: the table of algorithms."""
    table = {name: {"title": one.title, "task": one.params().task} for name, one in CHOICES.items()}
    return f"export const ALGORITHMS = {json.dumps(table)};\n"
