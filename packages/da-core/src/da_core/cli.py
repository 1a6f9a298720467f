"""Turns a method's verbs into its command. Signatures give the options, and docstrings the help."""

import inspect
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from da_core.console import notes
from da_core.errors import InputError
from da_core.evaluation.scores import Scores
from da_core.options import Arguments
from da_core.verdict import Verdict, Verification

# From Python these may be objects in memory. As text, not paths, since a path would lose a slash of http://.
_NAMES = ("source", "target", "model", "data", "out", "against", "unfamiliar", "check")


def command(verb: Callable[..., Any], arguments: type[Arguments], wording: Mapping[str, str]) -> Callable[..., Any]:
    """`verb` as the command line offers it: on paths, with the method's own options, and in its own words."""
    name, signature = verb.__name__, inspect.signature(verb)

    def parameter(given: inspect.Parameter, about: str | None = None) -> inspect.Parameter:
        if given.name in _NAMES and given.kind is not given.KEYWORD_ONLY and _may_lack_source(signature):
            required = Parameter(required=given.name != "source")
            given = given.replace(annotation=Annotated[str | None, required])
        elif given.name in _NAMES and given.kind is not given.KEYWORD_ONLY:
            given = given.replace(annotation=str, default=given.empty)
        elif given.name == "labels":
            given = given.replace(annotation=list[str] if given.default is given.empty else list[str] | None)
        elif given.name in _NAMES:
            given = given.replace(annotation=str if given.default is given.empty else str | None)
        about = wording.get(f"{name}.{given.name}", wording.get(given.name, about))
        return given.replace(annotation=Annotated[given.annotation, Parameter(help=about)]) if about else given

    def call(*words: object, **options: object) -> object:
        result = verb(*words, **options)
        return result if isinstance(result, Verdict | Verification | Scores | str | int) else None

    *shared, options = (parameter(given) for given in signature.parameters.values() if given.name != "own")
    own = [
        parameter(
            options.replace(name=field.name, default=field.default, annotation=field.type), field.metadata["help"]
        )
        for field in fields(arguments)
        if name in field.metadata["verbs"]
    ]
    summary, heading, rest = (inspect.getdoc(verb) or "").partition("\n\nParameters\n")
    call.__name__, call.__doc__ = name, wording.get(name, summary) + heading + rest
    call.__annotations__ = {given.name: given.annotation for given in (*shared, *own, options)}
    call.__signature__ = inspect.Signature([*shared, *own, options])  # type: ignore[attr-defined]
    return call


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
        # cyclopts would show required words before an optional one that in fact comes first.
        usage = f"Usage: {name} {verb.__name__} [OPTIONS]" if _may_lack_source(inspect.signature(verb)) else None
        app.command(verb, sort_key=position, usage=usage)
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


def _may_lack_source(signature: inspect.Signature) -> bool:
    """Python then needs defaults for all that follows the source. The command still requires those."""
    return "source" in signature.parameters and signature.parameters["source"].default is None
