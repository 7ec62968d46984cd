"""Slack, GitHub and a mail server on loopback, with the people who answer there."""

import json
import re
import uuid
from itertools import count
from urllib.parse import urlencode

from support.code_hosts import github
from support.daemons import SECRET, github_headers
from support.deliveries import signed
from support.mail import letter, parsed
from support.vendor_api import API_TOKEN, status
from wakeloop import Request
from wakeloop_sources import GitHub, MailWebhook, Slack, Smtp

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class InSlack:
    ann, bob, eve = "UANN", "UBOB", "UEVE"

    def __init__(self, api, **options):
        self.messages, self.notes = {}, []
        self.source = Slack(SECRET, token=API_TOKEN, base_url=api.url, **options)
        api.on("/chat.postMessage", self._post)
        api.on("/chat.update", self._update)
        api.on("/chat.postEphemeral", lambda body: self.notes.append(body) or {"ok": True})

    def _post(self, body):
        return self._keep({**body, "ts": f"9.{len(self.messages)}"})

    def _update(self, body):
        if body.get("ts") not in self.messages:
            return {"ok": False, "error": "message_not_found"}
        return self._keep(self.messages[body["ts"]] | body)

    def _keep(self, message):
        if len(json.dumps(message["blocks"], ensure_ascii=False)) > 13_000:
            return {"ok": False, "error": "msg_blocks_too_long"}
        if not _are_valid(message["blocks"]):
            return {"ok": False, "error": "invalid_blocks"}
        self.messages[message["ts"]] = message
        return {"ok": True, "channel": message["channel"], "ts": message["ts"]}

    @property
    def posts(self):
        return ["\n".join(_texts(message["blocks"])) for message in self.messages.values()]

    def opening(self, text="Pay.", **fields):
        event = {"type": "message", "channel": "C1", "user": self.ann, "ts": "1.0", "text": text}
        body = json.dumps({"type": "event_callback", "event": event | fields}).encode()
        return Request(body, headers=signed("slack", body))

    def ticket(self, number=-1):
        """What an answer to that post needs. It stays usable, as a stale window does."""
        blocks = list(self.messages.values())[number]["blocks"]
        return next(b["block_id"] for b in blocks if "block_id" in b).partition(":")[2]

    def answer(self, code, person, verb, words=""):
        kind, action = ("text", "text") if verb == "answer" else ("buttons", verb)
        pressed = {"block_id": f"wakeloop_{kind}:{code}", "action_id": action, "value": words}
        payload = {
            "type": "block_actions",
            "trigger_id": uuid.uuid4().hex,
            "user": {"id": person},
            "channel": {"id": "C1"},
            "actions": [pressed],
        }
        body = urlencode({"payload": json.dumps(payload)}).encode()
        return Request(body, headers=FORM | signed("slack", body))


def _parts(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _parts(each)


def _texts(blocks):
    return [part["text"] for part in _parts(blocks) if isinstance(part.get("text"), str)]


def _are_valid(blocks):
    """Block Kit's limits."""
    ids = [block["block_id"] for block in blocks if "block_id" in block]
    actions = [part["action_id"] for part in _parts(blocks) if "action_id" in part]
    buttons = [part for part in _parts(blocks) if part.get("type") == "button"]
    return (
        len(blocks) <= 50
        and len({*ids, *actions}) == len(ids) + len(actions)
        and all(0 < len(text) <= 3000 for text in _texts(blocks))
        and all(part["elements"] for part in _parts(blocks) if "elements" in part)
        and all(len(button["text"]["text"]) <= 75 for button in buttons)
    )


class OnGitHub:
    ann, bob, eve = "ann", "bob", "eve"

    def __init__(self, api):
        self.posts, self._api, self._ids = [], api, count()
        self.source = GitHub(SECRET, token=API_TOKEN, base_url=api.url)
        api.on("/repos/acme/app/issues/12/comments", self._post)

    def _post(self, body):
        if len(body["body"]) > 65_536:
            return status(422, {"message": "Body is too long"})(body)
        id = len(self.posts)
        self.posts.append(body["body"])
        path = f"/repos/acme/app/issues/comments/{id}"
        self._api.on(path, lambda new: self.posts.__setitem__(id, new["body"]) or {"id": id})
        return {"id": id}

    def comment(self, text, person, action="created", number=12, **fields):
        user = {"login": person, "type": "User"}
        remark = {"id": 100 + next(self._ids), "body": text, "user": user}
        payload = github(action, issue={"number": number}, comment=remark, sender=user, **fields)
        body = json.dumps(payload).encode()
        return Request(body, headers=github_headers("issue_comment", body))

    def opening(self):
        return self.comment("Pay.", self.ann)

    def ticket(self, number=-1):
        return re.search(r"`/wakeloop \w+ (\w+)", self.posts[number])[1]

    def answer(self, code, person, verb, words=""):
        return self.comment(f"/wakeloop {verb} {code} {words}", person)


class ByMail:
    ann, bob, eve = "ann@example.test", "bob@example.test", "eve@example.test"

    def __init__(self, outbox):
        self._outbox = outbox
        smtp = Smtp("127.0.0.1", port=outbox.port, tls="off")
        self.source = MailWebhook(SECRET, smtp=smtp, address="bot@example.test", verified_by="mx")

    def mails(self, person=ann):
        return [parsed(e.content) for e in self._outbox.envelopes if e.rcpt_tos == [person]]

    @property
    def posts(self):
        """Each thread as Ann sees it."""
        threads = {}
        for mail in self.mails():
            threads.setdefault(mail["references"], []).append(mail.get_content())
        return ["\n".join(texts).replace("\r\n", "\n") for texts in threads.values()]

    def mail(self, text, person, dmarc="pass", **headers):
        raw = letter(
            text,
            sender=f"Someone <{person}>",
            message_id=f"<{uuid.uuid4().hex}@example.test>",
            authentication_results=f"mx; dmarc={dmarc} header.from=example.test",
            **headers,
        )
        return Request(raw, headers={"Authorization": f"Bearer {SECRET}"})

    def opening(self):
        return self.mail("Pay.", "customer@example.test")

    def ticket(self, number=-1):
        return [mail for mail in self.mails() if not mail["subject"].startswith("Re:")][number]

    def answer(self, asked, person, verb, words="", **headers):
        quoted = "".join(f"> {line}\r\n" for line in asked.get_content().splitlines())
        said = words if verb == "answer" else f"{verb} {words}"
        text = f"{said}\r\n\r\nOn Monday, 2 March 2026, bot@example.test wrote:\r\n{quoted}"
        usual = {
            "subject": f"Re: {asked['subject']}",
            "in_reply_to": str(asked["message-id"]),
            "references": f"{asked['references']} {asked['message-id']}",
        }
        return self.mail(text, person, **usual | headers)
