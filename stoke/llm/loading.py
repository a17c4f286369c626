"""Loads the client, which needs the extra `model`, only when a model is asked."""

from typing import TYPE_CHECKING

from stoke.isa.errors import InputError
from stoke.llm.settings import ModelSettings

if TYPE_CHECKING:
    from stoke.llm.client import Client


def client_for(settings: ModelSettings) -> "Client":
    """Raises `InputError` if it lacks the library, or a key that it is sure to need."""
    try:
        from stoke.llm.client import Client
    except ImportError:
        raise InputError(
            "--model needs the openai package: install stoke with its extra `model`"
        ) from None
    return Client(settings)
