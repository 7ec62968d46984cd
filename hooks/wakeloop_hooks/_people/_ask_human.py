"""Let the model put a question to a person, and sleep until the answer."""

import re
from collections.abc import Sequence

from wakeloop import Deferred, Hook, Message, Patch, State, Tool, ToolContext, ToolError

from .._options import as_seconds
from ._questions import Answer, Question, Questions, Via, together

_LONGEST_QUESTION = 3000
_MOST_CHOICES, _LONGEST_CHOICE = 10, 75  # what fits on Slack's buttons
_SPOKE = "A message came before any answer. It follows, and may be the answer."


def ask_human(
    *,
    via: Via,
    people: str | Sequence[str] = (),
    where: str | None = None,
    max_timeout: str | float = "7d",
    name: str = "ask_human",
) -> list[Hook]:
    """Offer the tool `ask_human(question, choices, timeout_seconds)`.

    Its result is the first answer, or else says that none came. A message ends the wait early, and
    so does a `trusted` person's event in the inbox.

    Args:
        via: A Slack, GitHub or mail source. It needs no route.
        people: Who may answer: Slack member IDs, GitHub logins or mail addresses. By default,
            those whom the source trusts. Mail needs a list, and goes to each on it.
        where: A Slack channel, or an issue as "OWNER/REPO#NUMBER". By default, the thread, issue
            or pull request that the instance last heard from.
        max_timeout: The longest that one question may stay open.
        name: The tool's name.
    """
    longest = as_seconds("ask_human(max_timeout=)", max_timeout)
    questions = Questions(name, via, people, where)

    async def ask(
        context: ToolContext,
        question: str,
        choices: list[str] | None = None,
        timeout_seconds: float = min(86_400, longest),
    ) -> Deferred | str:
        """Ask a person, and sleep at no cost until the answer. Use it when you cannot go on alone.

        Args:
            question: As plain text, with all that the person needs in order to answer.
            choices: Short answers to offer. The person may still give another.
            timeout_seconds: When to give up.
        """
        s, choices = context.state, [" ".join(choice.split()) for choice in choices or ()]
        if not 0 < len(question.strip()) <= _LONGEST_QUESTION:
            raise ToolError(f"The question must have 1 to {_LONGEST_QUESTION} characters.")
        if len(choices) > _MOST_CHOICES or not all(0 < len(c) <= _LONGEST_CHOICE for c in choices):
            raise ToolError(
                f"Give at most {_MOST_CHOICES} choices, of 1 to {_LONGEST_CHOICE} characters each."
            )
        if not 0 < timeout_seconds <= longest:
            raise ToolError(f"timeout_seconds must be more than 0, and at most {longest:.0f}.")
        if questions.place(s) is None:
            raise ToolError(
                f"Nothing from {via.name!r} has reached this instance, so there is nowhere to ask. "
                "The operator can pass where= to ask_human()."
            )
        if _has_message(s):
            return _SPOKE
        title = f"{s.agent} has a question."
        post = {"kind": "question", "title": title, "body": question, "choices": choices}
        context.patch(questions.open(s, context.call_id, timeout_seconds, post))
        return Deferred(timeout=timeout_seconds + 60)  # in case this hook is removed meanwhile

    tool = Tool(ask, name=name, idempotent=True)

    def end(s: State, question: Question, result: str, outcome: str) -> Patch | None:
        message = Message("tool", content=result, tool_call_id=question["call"], tool_name=name)
        return together(Patch(inject=[message]), questions.close(s, question, outcome))

    def take(s: State, answer: Answer) -> Patch | None:
        question = answer.question
        if answer.verdict == "altered":
            result = "Someone edited the question where it was posted, so it was withdrawn."
            return end(s, question, result, "Void: this post was edited.")
        if answer.person is None:
            return questions.ignore(s, answer)
        if not (words := _chosen(answer)):
            return questions.tell(answer, "That answer was empty.")
        result = f"{via.name}:{answer.person} answered: {words}"
        return end(s, question, result, f"Answered by {questions.asking.mention(answer.person)}.")

    def settle(s: State, question: Question, answer: Answer | None) -> Patch | None:
        if not any(call.id == question["call"] for call in s.running):
            return questions.close(s, question, "Withdrawn.")
        if answer and answer.question is question:
            return take(s, answer)
        if questions.has_timed_out(s, question):
            return end(s, question, "Nobody answered in time.", "Expired: nobody answered in time.")
        if _someone_spoke(s):
            return end(s, question, _SPOKE, "Closed, since a message came.")
        return None

    def on_change(s: State) -> Patch | None:
        answer = questions.answer_in(s)
        return together(*(settle(s, question, answer) for question in questions.open_in(s)))

    def withdraw(s: State) -> Patch | None:
        """No call is open at these gates, so a question that is left was cancelled."""
        return together(*(questions.close(s, each, "Withdrawn.") for each in questions.open_in(s)))

    def offer(s: State) -> Patch | None:
        return None if tool.spec in s.tools else Patch(tools=[*s.tools, tool])

    return [
        questions.follower,
        questions.hook(on_change, inherit=False, tools=[tool]),
        Hook(withdraw, name=questions.name, before="model"),
        Hook(withdraw, name=questions.name, before="rest"),
        Hook(offer, name=questions.name, before="model"),
    ]


def _chosen(answer: Answer) -> str:
    """The choice whose number the answer is, or else the answer's own words."""
    choices, first = answer.question["post"]["choices"], answer.words.partition("\n")[0].strip()
    # Among choices such as "2" and "4", a typed "2" is not the second.
    is_number = answer.verdict == "choice" or first not in choices
    if is_number and re.fullmatch(r"[1-9][0-9]?", first) and int(first) <= len(choices):
        return str(choices[int(first) - 1]) + answer.words.removeprefix(first)
    return answer.words


def _someone_spoke(s: State) -> bool:
    if s.event and s.event.trusted and not s.event.automated:
        is_this = (s.event.source, s.event.id)
        if any((each.source, each.id) == is_this for each in s.inbox):
            return True
    return _has_message(s)


def _has_message(s: State) -> bool:
    return any(message.role == "user" and not message.hidden for message in s.queued)
