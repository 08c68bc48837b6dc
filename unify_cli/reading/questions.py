"""What a file leaves open, gathered so that one message names every key that is needed.

A reader that meets an ambiguity raises a `Question`. An `Inquiry` notes it, assumes an answer and reads again, to find
the questions that lie behind it. Nothing that was read under an assumption is ever used.
"""

import re
import shlex
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from unify_cli.errors import InputError
from unify_cli.settings import Settings

S = TypeVar("S", bound=Settings)
T = TypeVar("T")


class Question(InputError):
    """Something in a file that one key settles.

    `fix` says how to set the key, with KEY for its name. Reading goes on with `assume`, if there is one. That value is
    offered to the user, unless it is a blind guess: then `placeholder` is shown. `excerpt` is the top of the file.
    """

    def __init__(
        self, cause: str, key: str, fix: str, assume: Any = None, placeholder: str = "", excerpt: str = ""
    ) -> None:
        super().__init__(f"{cause} {fix.replace('KEY', key, 1)}")
        self.cause, self.key, self.fix = cause, key, fix
        self.assume, self.placeholder, self.excerpt = assume, placeholder, excerpt

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)  # a sweep's worker hands back only the message


class Inquiry(Generic[S]):
    """Runs the steps of a reader on the `data` settings, and gathers their questions."""

    def __init__(self, settings: S) -> None:
        self.settings = settings
        self.questions: dict[str, Question] = {}

    def attempt(self, step: Callable[[S], T]) -> T | None:
        """The step's result, or None if open questions keep it from having one."""
        while True:
            try:
                return step(self.settings)
            except Question as question:
                asked_before = question.key in self.questions
                self.questions.setdefault(question.key, question)
                if asked_before or question.assume is None:
                    return None
                self.settings = _with_key(self.settings, question.key.split(".")[1:], question.assume)
            except InputError:
                if not self.questions:
                    raise
                return None  # the error may only follow from a wrong assumption

    def close(self) -> None:
        """Raise one error with all the questions, if there are any."""
        if self.questions:
            raise InputError(_message(list(self.questions.values())))


def answered(settings: S, step: Callable[[S], T]) -> T:
    """The result of a reader that has one step, or an error with all its questions."""
    inquiry = Inquiry(settings)
    result = inquiry.attempt(step)
    inquiry.close()
    assert result is not None
    return result


def _with_key(settings: S, path: list[str], value: Any) -> S:
    if len(path) > 1:
        value = _with_key(getattr(settings, path[0]), path[1:], value)
    return settings.model_copy(update={path[0]: value})


def _message(questions: list[Question]) -> str:
    by_cause: dict[str, list[Question]] = {}
    for question in questions:
        by_cause.setdefault(question.cause, []).append(question)

    lines = ["One more key is needed." if len(questions) == 1 else f"{len(questions)} more keys are needed."]
    for cause, same in by_cause.items():
        keys = " and ".join(question.key for question in same)
        lines.append(f"- {cause} {same[0].fix.replace('KEY', keys, 1)}")
    excerpts = dict.fromkeys(question.excerpt for question in questions if question.excerpt)
    lines += [f"\n{excerpt}" for excerpt in excerpts]

    words = [shlex.quote(f"{question.key}={question.placeholder or _spelt(question.assume)}") for question in questions]
    has_blanks = any(question.placeholder for question in questions)
    advice = "Check these against the file, fill in the capitals," if has_blanks else "Check these against the file,"
    lines.append(f"\n{advice} and add them to the command:\n  {' '.join(words)}")
    return "\n".join(lines)


def _spelt(value: Any) -> str:
    """A value as the command line takes it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_spelt(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_spelt, value)) + "]"
    text = str(value)
    if re.fullmatch(r"[\w./+-]+", text, re.ASCII):
        return text
    return '"' + text.replace('"', '\\"') + '"'
