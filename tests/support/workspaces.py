"""An agent with a workspace whose calls a test dictates, and a repository for it to work on."""

import json
import os
import subprocess

from wakeloop import Agent, ToolCall
from wakeloop.testing import Harness, Scripted
from wakeloop.tools import Repository, Workspace

from .agents import call

APP = """
    from support.workspaces import agent
    from wakeloop import App

    app = App([agent()])
"""


def sh(command):
    return call("run_command", command=command)


def write(path, content):
    return call("write_file", path=path, content=content)


def read(path):
    return call("read_file", path=path)


def push(message="Fix it"):
    return call("git_push", message=message)


def orders(*steps):
    """A message that has `obedient` make these calls, a step at a time. A list is parallel."""
    steps = [step if isinstance(step, list) else [step] for step in steps]
    return json.dumps([[(each.name, dict(each.args)) for each in step] for step in steps])


def obedient(request):
    messages = list(request.messages)
    last = max(n for n, m in enumerate(messages) if m.role == "user" and m.text.startswith("[["))
    steps = json.loads(messages[last].text)
    done = sum(message.role == "assistant" for message in messages[last:])
    return [ToolCall(name, args=args) for name, args in steps[done]] if done < len(steps) else "ok"


def agent(workspace=None, name="agent", **options):
    return Agent(name, model=Scripted(obedient), workspace=workspace or Workspace(), **options)


def results(state):
    """The tools' results since the last order, in the order of the calls."""
    messages = list(state.messages)
    last = max(n for n, message in enumerate(messages) if message.role == "user")
    texts = {message.tool_call_id: message.text for message in messages[last:]}
    return [texts[each.id] for message in messages[last:] for each in message.tool_calls]


class Driven(Harness):
    async def do(self, *steps):
        return results(await self.send(orders(*steps)))

    @property
    def data_dir(self):
        return self._engine.services.storages.data_dir


def driven(**options):
    return Driven(agent(Workspace(**options)))


class Origin:
    """A bare repository with the branches `main` and `fix`, and a colleague's clone of it."""

    def __init__(self, folder, files):
        self.url, self.clone = str(folder / "origin.git"), folder / "clone"
        self.clone.mkdir()
        self.git("init", "-q", "--bare", "-b", "main", self.url)
        self.git("init", "-q", "-b", "main")
        self.git("remote", "add", "origin", self.url)
        self.commit(files)
        self.git("checkout", "-q", "-b", "fix")
        self.commit({"feature.txt": "new\n"})

    def __call__(self, _state):
        return Repository(self.url, "fix", base="main")

    def git(self, *arguments):
        identity = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com"]
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.clone, env=env, text=True).strip()

    def commit(self, files, *flags):
        for name, content in files.items():
            (self.clone / name).parent.mkdir(parents=True, exist_ok=True)
            (self.clone / name).write_text(content)
        self.git("add", "-Af")
        self.git("commit", "-q", "-m", "Ann's change", *flags)
        self.git("push", "-qf", "origin", "HEAD")

    def ask(self, *arguments):
        return self.git("--git-dir", self.url, *arguments)

    def subjects(self, branch="fix"):
        return self.ask("log", "--format=%s", f"main..{branch}").splitlines()
