// JSON whose big integers survive being shown, edited and sent back.

// @ts-expect-error: TypeScript does not know it yet, and some browsers do not either.
const { rawJSON } = JSON;

function exact(_name, value, context) {
  const rounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return rounded && context?.source && rawJSON ? rawJSON(context.source) : value;
}

export const parse = (text) => JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);

/** What a person typed into the field `label`, or an error that says what is wrong with it. */
export function parseTyped(text, label, { object = false } = {}) {
  let value;
  try {
    value = parse(text);
  } catch (error) {
    throw new Error(`${label} must be JSON. ${error.message}`);
  }
  if (object && !text.trim().startsWith("{")) {
    throw new Error(`${label} must be a JSON object, such as {"name": "value"}.`);
  }
  return value;
}
