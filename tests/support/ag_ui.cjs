// Runs HttpAgents for ag_ui.py: a command on each line of stdin, and what happens on stdout.
const { HttpAgent } = require(`${process.argv[2]}/@ag-ui/client`);

const agents = {};
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // a failed run also throws

async function obey({ chat, url, threadId, token, abort, add, parameters }) {
  const say = (what) => console.log(JSON.stringify({ chat, ...what }));
  const agent = (agents[chat] ??= new HttpAgent({ url, threadId }));
  if (abort) return agent.abortRun();

  const { messages = agent.messages, state = agent.state, ...rest } = parameters;
  const headers = { Authorization: `Bearer ${token}` };
  Object.assign(agent, { url, headers, state, messages: [...messages, ...add] });
  const done = { result: null, error: null };
  try {
    const ran = await agent.runAgent(rest, { onEvent: ({ event }) => void say({ event }) });
    done.result = ran.result ?? null;
  } catch (error) {
    done.error = error.message;
  }
  const held = {
    messages: agent.messages,
    state: agent.state,
    interrupts: agent.pendingInterrupts,
  };
  say({ done: { ...done, ...held, warnings: warnings.splice(0) } });
}

require("node:readline")
  .createInterface({ input: process.stdin })
  .on("line", (line) => obey(JSON.parse(line)));
