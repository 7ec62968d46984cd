import { HttpAgent, randomUUID } from "@ag-ui/client";

const $ = (selector) => document.querySelector(selector);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const notify = (...nodes) => $("#notice").replaceChildren(...nodes);
const agent = new HttpAgent({ url: "" });

agent.subscribe({
  onMessagesChanged({ messages }) {
    const said = messages.filter((each) => each.role !== "tool" && each.content);
    const lines = said.map((each) =>
      make("p", { className: each.role, textContent: each.content }),
    );
    $("#thread").replaceChildren(...lines);
  },
  onStateChanged({ state }) {
    $("#state").textContent = state.cancelled ? `Order ${state.cancelled} is cancelled.` : "";
  },
  onCustomEvent({ event }) {
    if (event.name === "wakeloop.waiting") notify("This will take a while. Come back later.");
  },
  onRunErrorEvent: ({ event }) => fail(event),
});

function fail({ message }) {
  notify(`${message} `, make("button", { textContent: "Try again", onclick: run }));
}

function ask({ id, metadata }) {
  return new Promise((resolve) => {
    const answer = (approved) =>
      resolve({ interruptId: id, status: "resolved", payload: { approved } });
    notify(
      `${metadata.name} ${JSON.stringify(metadata.args)} `,
      make("button", { textContent: "Approve", onclick: () => answer(true) }),
      make("button", { textContent: "Deny", onclick: () => answer(false) }),
    );
  });
}

async function run() {
  $("fieldset").disabled = true;
  try {
    do {
      const resume = [];
      for (const interrupt of agent.pendingInterrupts.splice(0)) resume.push(await ask(interrupt));
      notify();
      const reply = await fetch(`/session${location.search}`, { method: "POST" });
      if (!reply.ok) throw new Error(await reply.text());
      const { url, threadId, token } = await reply.json();
      Object.assign(agent, { url, threadId, headers: { Authorization: `Bearer ${token}` } });
      await agent.runAgent({ resume });
    } while (agent.pendingInterrupts.length);
  } catch (error) {
    fail(error);
  }
  $("fieldset").disabled = false;
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  agent.addMessage({ id: randomUUID(), role: "user", content: $("input").value });
  event.target.reset();
  run();
};
run(); // with no new message, it gets the thread so far
