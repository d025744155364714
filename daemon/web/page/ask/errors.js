// Why a question got no answer, as a sentence.

import { sentence } from "../format.js";

const LENGTH = /of length (<=|>=) (\d+) - at `\$\.(\w+)(\[[^\]]*\])?/;
const FIELDS = { question: "The question", story: "The story", choices: "A choice", corrections: "A correction" };

export function explain(error) {
  if (error instanceof TypeError) return "The connection to tomd was lost before it answered.";
  const [, relation, limit, field, item] = LENGTH.exec(error.message) ?? [];
  if (!Object.hasOwn(FIELDS, field)) return sentence(error.message.replace("the LLM", "the language model"));
  if (relation === ">=") return `${FIELDS[field]} is empty.`;
  const most = Number(limit).toLocaleString();
  return field.endsWith("s") && !item ? `There may be at most ${most} ${field}.` : `${FIELDS[field]} may have at most ${most} characters.`;
}
