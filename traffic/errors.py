"""The two ways a question can fail, and the checks that every layer words alike."""

import difflib
import re
from collections.abc import Iterable


class RailnetError(Exception):
    """A failure whose message gives the value, the rule and the remedy."""

    exit_code = 1


class InputError(RailnetError, ValueError):
    """Bad input."""

    exit_code = 2


class NoAnswerError(RailnetError):
    """A valid question with no answer: a pair with no path, or no layout that fits."""

    exit_code = 3


def unknown_name(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, offering the nearest one."""
    names = sorted(known)
    typed = str(name)[:80].strip().lower()
    # A name cut short means one that starts so: a100 is a100-80gb, though v100 differs by only a letter.
    longer = [entry for entry in names if re.match(rf"{re.escape(typed)}[-_]", entry.lower())]
    nearest = difflib.get_close_matches(typed, longer or names, n=1, cutoff=0.0)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listing = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 24 else ""
    return InputError(f"unknown {what} {str(name)[:80]!r}.{hint}{listing}")


def choose(what: str, name: str, known: Iterable[str]) -> str:
    """The entry of `known` that `name` spells, whatever its letter case."""
    by_lower = {entry.lower(): entry for entry in known}
    try:
        return by_lower[name.strip().lower()]
    except KeyError:
        raise unknown_name(what, name, by_lower.values()) from None
