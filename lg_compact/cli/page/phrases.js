// Following a phrase through the steps. It is phrases.py for whatever is typed, and a test holds the two together.

// Case and spacing do not count, nor do the escapes that quotes and line breaks have in a call's arguments.
function patternOf(phrase) {
  const escaped = phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll('"', '\\\\?"');
  return new RegExp(escaped.split(" ").join("(?:\\s|\\\\n)+"), "iu");
}

// Searches each text once, however many steps show it.
class Finder {
  #inOriginals;
  #holders;
  #inAltered = new Map();

  constructor(phrase) {
    this.phrase = phrase;
    this.pattern = patternOf(phrase);
    this.#inOriginals = data.messages.map(({ text }) => this.pattern.test(text));
    this.#holders = data.transcripts.map((run) => [...run.keys()].filter((at) => this.#inOriginals[run[at]]));
  }

  // The positions of the messages that have the phrase.
  holders({ transcript: [run, length] }) {
    return this.#holders[run].filter((position) => position < length);
  }

  // Where the phrase is at one step: which holders show it in the view, and what else there has it.
  look(frame) {
    const showing = new Set();
    let memory = "";
    for (const entry of entriesOf(frame)) {
      if (isWhole(entry)) {
        showing.add(entry);
      } else if (this.#matches(entry)) {
        for (const position of entry.of) showing.add(position);
        memory ||= this.#placeIn(entry);
      }
    }
    const holders = this.holders(frame);
    const shown = holders.filter((position) => showing.has(position));
    return { holders, shown, memory, state: stateOf(holders, shown, memory) };
  }

  #matches(entry) {
    if (!this.#inAltered.has(entry)) this.#inAltered.set(entry, this.pattern.test(alteredText(entry)));
    return this.#inAltered.get(entry);
  }

  #placeIn({ parts }) {
    const summary = parts.find(([text, start]) => start !== undefined && this.pattern.test(texts[text]));
    if (summary) return `the summary of ${spanName(summary[1], summary[2])}`;
    return parts.length > 1 ? "the memory" : "text that compaction added";
  }
}

function stateOf(holders, shown, memory) {
  if (shown.length) return "message";
  if (memory) return "memory";
  return holders.length ? "out" : "absent";
}

const isInView = ({ state }) => state === "message" || state === "memory";

// The runs of steps at which the phrase was in one state, each with the indexes of its first and last.
function stretchesOf(finder) {
  const stretches = [];
  let before;
  steps.forEach((step, index) => {
    const now = finder.look(step);
    if (before?.state !== now.state) {
      const cause = `the ${step.compacted ? "compaction" : "change"} at step ${number(index + 1)}`;
      const why = whyOf(step, cause, before, now, stretches.some(isInView));
      stretches.push({ first: index, state: now.state, why });
    }
    stretches.at(-1).last = index;
    before = now;
  });
  return stretches;
}

function whyOf(step, cause, before, now, wasSeen) {
  const inView = wasSeen && !isInView(before) ? "Back in view" : "In view";
  if (now.state === "message") {
    const position = now.shown.at(-1);
    return `${inView}, in ${messageName(position)} (${originalAt(step, position).by}).`;
  }
  if (now.state === "memory") return `${inView}, only in ${now.memory}.`;
  if (before?.state === "memory") return `Out of view: ${cause} left it out of ${before.memory}.`;
  if (now.state === "absent") return before ? "Gone: its message was edited or removed." : "Not in the conversation.";
  return `Out of view: ${whatHid(step, cause, before, now)}.`;
}

function whatHid(step, cause, before, now) {
  const lastShown = before?.shown.at(-1);
  const wasShown = lastShown !== undefined;
  if (wasShown && !now.holders.includes(lastShown)) return `${messageName(lastShown)} was edited or removed`;
  const position = lastShown ?? now.holders.at(-1);
  const message = messageName(position);
  if (statesOf(step)[position] === "cut") {
    return wasShown ? `${cause} cut ${message}` : `${message} was cut as it arrived`;
  }
  const span = summaryOver(step, position);
  return span ? `${cause} replaced ${message} with the summary of ${spanName(...span)}` : `${message} was left out`;
}

// The page cannot run recall's search, so it has that answer only for the phrase that the command was given.
function recallOf(finder) {
  if (finder.phrase === data.found?.phrase) return data.found.recall;
  if (!data.hasRecall) return "The agent has no recall tool.";
  const [holder] = finder.holders(data.end);
  if (holder === undefined) return "No message has it, so recall cannot find it.";
  const byRef = `The ref ${originalAt(data.end, holder).ref} returns it, in ${messageName(holder)}.`;
  return `${byRef} To try recall's own search, give the command --find.`;
}
