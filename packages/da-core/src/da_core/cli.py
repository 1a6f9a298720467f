"""Turns a method's verbs into its command. Signatures give the options, and docstrings the help."""

import logging
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from da_core.console import notes
from da_core.errors import InputError


def run(name: str, summary: str, verbs: Sequence[Callable[..., object]], words: Sequence[str] | None = None) -> int:
    """Run the verb that `words` name, print what it returns, and give the exit status: 2 for bad input."""
    app = App(
        name=name,
        help=summary,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for position, verb in enumerate(verbs):
        app.command(verb, sort_key=position)
    notes.setLevel(logging.INFO)
    notes.addHandler(handler := logging.StreamHandler())
    try:
        result = app(words, exit_on_error=False)
        if not isinstance(result, int | None):
            print(result)
    except CycloptsError:
        return 2
    except BrokenPipeError:  # a reader such as `head` has seen enough
        return 141
    except (InputError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        notes.removeHandler(handler)
    return result if isinstance(result, int) else 0
