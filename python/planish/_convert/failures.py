import contextlib
import re
from collections.abc import Iterator

from planish._errors import Error

TRUST_HELP = "If you trust its author, pass --trust-remote-code, or trust_remote_code=True in Python."


def summary(error: BaseException) -> str:
    """The start of the root cause, since exporters wrap theirs in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    text = re.sub(r"\x1b\[\d+m", "", str(error)).strip()
    return f"{type(error).__name__}: {' '.join(text.split(chr(10) * 2)[0].split())[:500].rstrip('.')}"


@contextlib.contextmanager
def explained(what_failed: str, next_step: str) -> Iterator[None]:
    """Turns whatever a framework raises into an Error."""
    try:
        yield
    except (Error, ModuleNotFoundError, MemoryError):
        raise
    except Exception as error:
        raise Error(f"{what_failed}: {summary(error)}. {next_step}") from error
