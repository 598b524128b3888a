// Follow a phrase through the steps, as phrases.py does for --find. A browser test checks that the two agree.

// Match the phrase in any case and spacing, as plain text or as JSON escapes it in a tool call's arguments.
function patternOf(phrase) {
  const words = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").split(" ");
  const plain = words(phrase).join("\\s+");
  const escaped = words(JSON.stringify(phrase).slice(1, -1)).join("(?:\\s|\\\\[nrtf])+");
  return new RegExp(`${plain}|${escaped}`, "iu");
}

// Searches each text once, however many steps show it.
class Finder {
  #inOriginals;
  #inTexts;
  #holders;
  #inAltered = new Map();

  constructor(phrase) {
    this.phrase = phrase;
    this.pattern = patternOf(phrase);
    this.#inOriginals = data.messages.map(({ text }) => this.pattern.test(text));
    this.#inTexts = texts.map((text) => this.pattern.test(text));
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
        for (const [position, text] of entry.shows) if (this.#inTexts[text]) showing.add(position);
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
    const summary = parts.find(([text, start]) => start !== undefined && this.#inTexts[text]);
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

// Whether the phrase is still in the place that was named at `start`.
function continues(now, start) {
  if (now.state !== start?.state) return false;
  return now.shown.length ? now.shown.includes(start.shown.at(-1)) : now.memory === start.memory;
}

// The runs of steps of which one sentence is true, each with the indexes of its first and last.
function stretchesOf(finder) {
  const stretches = [];
  let start; // at the first step of the current stretch
  let before;
  steps.forEach((step, index) => {
    const now = finder.look(step);
    if (!continues(now, start)) {
      const cause = `the ${step.compacted ? "compaction" : "change"} at step ${number(index + 1)}`;
      const why = whyOf(step, cause, before, now, stretches.some(isInView));
      stretches.push({ first: index, state: now.state, why });
      start = now;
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
  return summaryOver(step, position) ? `${cause} replaced ${message} with a summary` : `${message} was left out`;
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
