// What report.py gives the page. views.py describes its shape.

const data = JSON.parse(document.getElementById("data").textContent);
const { steps, texts } = data;

// A frame is a transcript with its view. There is one for each step, and one for the end, after the last call.
const frames = [...steps, data.end];
const END = steps.length;

const isWhole = (entry) => typeof entry === "number";
const entriesOf = ({ view: [run, length] }) => data.runs[run].slice(0, length);
const originalsOf = ({ transcript: [run, length] }) => data.transcripts[run].slice(0, length);
const originalAt = ({ transcript: [run] }, position) => data.messages[data.transcripts[run][position]];
const alteredText = (entry) => entry.parts.map(([text]) => texts[text]).join("");

// How the view shows each message of the transcript: "whole", "cut" or "out".
function statesOf(frame) {
  const states = originalsOf(frame).map(() => "out");
  for (const entry of entriesOf(frame)) {
    if (isWhole(entry)) states[entry] = "whole";
    else for (const [position] of entry.shows) states[position] = entry.cut.includes(position) ? "cut" : "whole";
  }
  return states;
}

// The start and stop of the summary that stands for a message, if one does.
function summaryOver(frame, position) {
  const parts = entriesOf(frame).flatMap((entry) => entry.parts ?? []);
  return parts.find(([, start, stop]) => start <= position && position < stop)?.slice(1);
}

// The indexes of the steps at which a message is cut that was not at the step before.
function stepsWithCuts() {
  const cutsIn = (entry) => entry.cut?.filter((position) => entry.of.includes(position)) ?? []; // not quotations
  const cuts = steps.map((step) => new Set(entriesOf(step).flatMap(cutsIn)));
  const hasNewCut = (index) => [...cuts[index]].some((position) => !cuts[index - 1]?.has(position));
  return [...steps.keys()].filter(hasNewCut);
}

const compactionSteps = [...steps.keys()].filter((index) => steps[index].compacted);
const cutSteps = stepsWithCuts();
