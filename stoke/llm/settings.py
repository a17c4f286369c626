"""Which model is asked, where, and how much. There is no key here: these settings travel."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from stoke.isa.errors import InputError

DEFAULT_ENDPOINT = "https://api.openai.com/v1"
DEFAULT_REQUESTS = 8
DEFAULT_TOKENS = 4096
UNTIMED_SECONDS = 60.0  # what a model gets where the search counts iterations


@dataclass(frozen=True)
class ModelSettings:
    name: str
    endpoint: str
    requests: int = DEFAULT_REQUESTS
    tokens: int = DEFAULT_TOKENS  # of each answer


def home_of_key() -> str:
    """The one endpoint that the client's environment variables are meant for."""
    return os.environ.get("OPENAI_BASE_URL", "").strip() or DEFAULT_ENDPOINT


def checked_endpoint(url: str, source: str) -> str:
    """In one spelling. No message repeats it, since a mistaken one may hold a secret."""
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    is_clean = url.strip().isprintable() and " " not in url.strip()
    if not (host and is_clean and parts.scheme in ("http", "https")):
        raise InputError(f"{source} must be a URL such as http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"{source} takes no password or query: a key belongs in OPENAI_API_KEY")
    is_usual_port = (parts.scheme, port) in (("http", 80), ("https", 443))
    address = parts.netloc.rpartition(":")[0] if is_usual_port else parts.netloc
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{address.lower()}{path}"
