"""What passes to and from a chat server. It loads without the extra `model`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from stoke.isa.errors import InputError
from stoke.llm.settings import ModelSettings

if TYPE_CHECKING:
    from stoke.llm.client import Client

Message = dict[str, str]  # its "role" and its "content"

TOO_LATE = "no answer in time"


@dataclass(frozen=True)
class Reply:
    """A count that the server does not give is None."""

    text: str
    refusal: str | None
    is_cut_short: bool
    prompt_tokens: int | None
    completion_tokens: int | None


class NoReplyError(Exception):
    """`pause` is the seconds after which to try again; infinite, if that is no use."""

    def __init__(self, cause: str, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.pause = pause


def client_for(settings: ModelSettings) -> "Client":
    """Raises `InputError` if it lacks the library, or a key that it is sure to need."""
    try:
        from stoke.llm.client import Client
    except ImportError:
        raise InputError(
            "--model needs the openai package: install stoke with its extra `model`"
        ) from None
    return Client(settings)
