"""What passes to and from a chat server. It loads without the extra `model`."""

from dataclasses import dataclass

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
