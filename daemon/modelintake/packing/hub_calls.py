"""Calls to the Hub: waiting out what passes, and explaining what does not."""

import errno
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from modelintake.core import limits, text
from modelintake.core.errors import Failure, Refusal, UsageError

T = TypeVar("T")
Remark = Callable[[str], None]  # told a sentence for the person who is waiting

GATED = "If the model is gated, accept its terms on its page and run `hf auth login`."
_AGAIN = "run the same command again. It goes on where it stopped."
_PASSING = (408, 429, 500, 502, 503, 504)


def client() -> Any:
    """The `huggingface_hub` module, which knows the Hub's address, the token and the proxy."""
    try:
        import huggingface_hub.constants
        import huggingface_hub.errors
        import huggingface_hub.utils
    except ImportError:
        raise UsageError(
            "Packing from the Hub needs the `hub` extra: pip install 'modelintake[hub]'. Or download the "
            "model with `hf download ORG/NAME --local-dir DIR`, and pack that folder."
        ) from None
    return huggingface_hub


def patiently(address: str, call: Callable[[], T], remark: Remark, got: Callable[[], int] = int) -> T:
    """Make a call, again while its fault may pass. A try after which `got` is at a new height is not counted.

    Raises UsageError where the account or the name is at fault, and otherwise Failure.
    """
    failures, most = 0, got()
    while True:
        try:
            return call()
        except (UsageError, Refusal, Failure):
            raise
        except Exception as error:  # its HTTP library's errors come through as they are
            failures, most = 1 if got() > most else failures + 1, max(most, got())
            wait = _wait(error, failures)
            if wait is None or wait > limits.HUB_WAIT_SECONDS or failures >= limits.HUB_TRIES:
                raise _explained(address, error) from error
            remark(f"{address}: {_cause(error).rstrip('.')}. Trying again in {text.duration(wait)}.")
            time.sleep(wait)


def _response(error: BaseException | None) -> Any:
    """The server's answer behind an error. The client wraps some in errors that blame the network."""
    while error is not None:
        if (response := getattr(error, "response", None)) is not None:
            return response
        error = error.__cause__
    return None


def _asked_wait(response: Any) -> int | None:
    """From `Retry-After`, or from the `RateLimit` header once no request is left."""
    after = re.fullmatch(r"(\d{1,9})", response.headers.get("Retry-After", "").strip())
    found = after or re.search(r"\br=0\s*;\s*t=(\d{1,9})", response.headers.get("RateLimit", ""))
    return int(found[1]) if found else None


def _wait(error: Exception, failures: int) -> float | None:
    """None for a fault that will not pass."""
    backoff, hub = float(2 ** (failures - 1)), client()
    if (response := _response(error)) is not None:
        if response.status_code not in _PASSING:
            return None
        return backoff if (asked := _asked_wait(response)) is None else asked
    if isinstance(error, hub.errors.HFValidationError | hub.errors.OfflineModeIsEnabled) or _is_local(error):
        return None
    return backoff


def _is_local(error: Exception) -> bool:
    return isinstance(error, OSError) and bool(error.errno) and not isinstance(error, ConnectionError)


def _cause(error: Exception) -> str:
    if (response := _response(error)) is None:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    said = response.headers.get("X-Error-Message") or getattr(error, "server_message", None)
    reason = text.printable(text.shorten(str(said or response.reason_phrase), 400))
    return f'the Hub answers {response.status_code}, "{reason}"'


def _explained(address: str, error: Exception) -> Exception:
    hub, response, cause = client(), _response(error), _cause(error)
    stopped = f"the download of {address} stopped: {cause}"
    if isinstance(error, hub.errors.HFValidationError):
        return UsageError(f"{address} is not a name that the Hub can have. Check the name.")
    if isinstance(error, hub.errors.OfflineModeIsEnabled):
        return UsageError(f"{address} cannot be fetched while HF_HUB_OFFLINE is set. Unset it.")
    if isinstance(error, OSError) and response is None and _is_local(error):
        code = "no-space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "source-lost"
        return Failure(code, stopped, fix=f"Free some room, or set HF_HOME to another disk. Then {_AGAIN}")
    if response is None:
        return Failure("source-lost", stopped, fix=f"Check the network, then {_AGAIN}")
    if advice := _about_access(response, has_token=bool(hub.get_token())):
        return UsageError(f"{address} {advice[0]}: {cause}.\n{advice[1]}")
    if response.status_code == 429:
        asked = _asked_wait(response)
        wait = f"{text.duration(asked)} ({asked:,} s)" if asked and asked >= 90 else "a few minutes"
        higher = "" if hub.get_token() else " `hf auth login` gives you a higher limit."
        fix = f"This is the Hub's rate limit. Wait {wait}, then {_AGAIN}{higher}"
        return Failure("source-lost", stopped, fix=fix)
    return Failure("source-lost", stopped, fix=f"The fault is the Hub's or a proxy's. Later, {_AGAIN}")


def _about_access(response: Any, *, has_token: bool) -> tuple[str, str] | None:
    """What is the matter and what to do, where asking again cannot help."""
    status, code = response.status_code, response.headers.get("X-Error-Code")
    said = response.headers.get("X-Error-Message", "").lower()
    if code == "RevisionNotFound":
        return "has no such branch, tag or commit", "Check the revision. In a list, `--update` takes today's."
    if code == "GatedRepo":
        then = "with the account of your token, and wait until access is granted"
        return (
            "is gated",
            f"Accept its terms on its page, {then if has_token else 'then run `hf auth login`'}.",
        )
    if "is disabled" in said:
        return "is disabled on the Hub", "Nobody can download it now. Ask its owner, or take another model."
    if status == 401 and re.search("invalid credentials|expired", said):
        return (
            "was refused your token",
            "Run `hf auth login` with a new one, and unset HF_TOKEN if it is set.",
        )
    if code == "RepoNotFound" or status in (401, 404):
        return "does not exist, or you may not read it", f"Check the name. {GATED}"
    if status == 403 and has_token:
        return "is closed to your token", (
            "In the token's settings on the Hub, allow it to read this repository or gated repositories. "
            "Or run `hf auth login` with another token."
        )
    if status == 403:
        return "is closed to you", "Run `hf auth login`. If a proxy gave this answer, ask its owner."
    return None
