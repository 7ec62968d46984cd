"""Put each held call to people, and take their answer."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Sequence

from wakeloop import Approve, Deny, Hook, Patch, SetupError, State, ToolCall

from .._options import as_seconds
from .._text import clipped
from ._questions import Answer, Question, Questions, Via, is_own, log, together

_MOST_POSTS = 20  # open at once. Further calls are posted as these are answered
# Marks and letters that Unicode says to draw as nothing, and the blank Braille pattern.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def approvals(
    *,
    via: Via,
    approvers: str | Sequence[str],
    expires: str | float | None = "3d",
    where: str | None = None,
) -> list[Hook]:
    """Post each held call, with its exact arguments, and let the first approver to answer decide.

    It holds no call itself: `permissions(ask=)` does. Sub-agents inherit it.

    Args:
        via: A Slack, GitHub or mail source. It needs no route.
        approvers: Slack member IDs, GitHub logins or mail addresses.
        expires: When to deny a call that nobody has answered. None is never.
        where: A Slack channel, or an issue as "OWNER/REPO#NUMBER". By default, the thread, issue
            or pull request that the instance last heard from.
    """
    if not approvers:
        raise SetupError("approvals() has nobody to ask. List people in approvers=.")
    seconds = None if expires is None else as_seconds("approvals(expires=)", expires)
    questions = Questions("approvals", via, approvers, where)

    def ask(s: State, call: ToolCall) -> Patch:
        title, body = f"{s.agent} asks for approval.", _shown(call)
        if is_too_long := len(body) > questions.asking.longest:
            title += (
                f" The call has {len(body):,} characters, too many to show here. "
                "Read it and approve it in the console."
            )
        if questions.place(s) is None:
            message = "%s %r: %s has nowhere to post the held call to %r. Pass it where=."
            log.warning(message, s.agent, s.key, questions.name, call.name)
        post = {"kind": "approval", "title": title, "body": None if is_too_long else body}
        form = {"tool": call.name, "since": call.since, "args": _digest(call)}
        return questions.open(s, call.id, seconds, post, **form)

    def keep_up(s: State, void: Question | None = None) -> Patch | None:
        """Close the posts of calls that are no longer held as shown, and post those that are."""
        patches, posted = [], set()
        for question in questions.open_in(s):
            if question is void:
                patches.append(questions.close(s, question, "Void: this post was edited."))
            elif _held_call(s, question):
                posted.add(question["call"])
            else:
                patches.append(questions.close(s, question, _outcome(s, question)))
        unposted = [call for call in s.calls if call.state == "held" and call.id not in posted]
        patches += [ask(s, call) for call in unposted[: _MOST_POSTS - len(posted)]]
        return together(*patches)

    def decide(s: State, answer: Answer, call: ToolCall) -> Patch | None:
        question, person = answer.question, answer.person
        if person is None:
            return questions.ignore(s, answer)
        by, who = f"{via.name}:{person}", questions.asking.mention(person)
        if answer.verdict == "deny":
            why = f"{by} refused it" + (f": {answer.words}" if answer.words else ".")
            closing = questions.close(s, question, f"Denied by {who}.")
            return together(Patch(calls={call.id: Deny(why)}), closing)
        if answer.verdict != "approve":
            return questions.tell(answer, 'Nothing was decided. Say "approve" alone, or "deny".')
        if question["post"]["body"] is None:
            return questions.tell(answer, "It was not shown here, so approve it in the console.")
        # The tool gates have yet to run. The timer brings a change that shows what they said.
        name = questions.name_of(question)
        return Patch(
            calls={call.id: Approve(by=by)},
            ext={name: {**question, "approver": who}},
            subscriptions={name: None},
            timers={name: 0},
        )

    def on_change(s: State) -> Patch | None:
        if (answer := questions.answer_in(s)) and (call := _held_call(s, answer.question)):
            if answer.verdict == "altered":
                return keep_up(s, void=answer.question)
            return together(keep_up(s), decide(s, answer, call))
        for question in questions.open_in(s):
            if questions.has_timed_out(s, question) and (call := _held_call(s, question)):
                denial = Patch(calls={call.id: Deny("Nobody approved it in time.")})
                closing = questions.close(s, question, "Expired: nobody answered in time.")
                return together(keep_up(s), denial, closing)
        return keep_up(s)

    def gate(s: State) -> Patch | None:
        return keep_up(s)

    return [
        questions.follower,
        questions.hook(on_change, inherit=True),
        Hook(gate, name=questions.name, before="hold", inherit=True),
        Hook(gate, name=questions.name, before="model", inherit=True),
        Hook(gate, name=questions.name, before="rest", inherit=True),
    ]


def _shown(call: ToolCall) -> str:
    """The whole call, in which every character can be seen."""
    reason = (
        f"\n\nHeld because: {' '.join(clipped(call.reason, 300).split())}" if call.reason else ""
    )
    name = json.dumps(call.name, ensure_ascii=False)[1:-1]
    text = f"{name} {json.dumps(call.args, indent=2, ensure_ascii=False)}{reason}"
    return re.sub(r"[^\n -~]", lambda found: _visible(found[0]), text)


def _visible(character: str) -> str:
    is_hidden = unicodedata.category(character)[0] in "CZ" or _BLANK.match(character)
    return json.dumps(character)[1:-1].replace("\x7f", "\\u007f") if is_hidden else character


def _digest(call: ToolCall) -> str:
    return hashlib.sha256(json.dumps(call.args, sort_keys=True).encode()).hexdigest()


def _is_as_shown(s: State, call: ToolCall, question: Question) -> bool:
    names = (question["tool"], s.renamed_tools.get(question["tool"]))
    return call.name in names and _digest(call) == question["args"]


def _held_call(s: State, question: Question) -> ToolCall | None:
    """The call, if it is still held in the very form that was posted."""
    form = (question["call"], "held", question["since"]) if is_own(s, question) else None
    held = (call for call in s.calls if (call.id, call.state, call.since) == form)
    return next((call for call in held if _is_as_shown(s, call, question)), None)


def _outcome(s: State, question: Question) -> str:
    approver, id = question.get("approver"), question["call"]
    approved = f"Approved by {approver}" if approver else "Approved elsewhere"
    if call := next((c for c in (*s.calls, *s.running) if c.id == id), None):
        if call.state in ("proposed", "held"):
            return "Withdrawn: the call has changed."
        return approved + ("." if _is_as_shown(s, call, question) else ", with other arguments.")
    result = next((m for m in reversed(s.messages) if m.tool_call_id == id), None)
    if result and result.is_error and result.text.startswith("Denied"):
        return f"{approved}, but a rule then denied it." if approver else "Denied elsewhere."
    if result is None or (result.is_error and result.text.startswith("Cancelled before")):
        return f"{approved}, and then cancelled." if approver else "Withdrawn: it was cancelled."
    return f"{approved}."
