// The transcript beside the view, with links both ways between a message and what stands for it.

const PREVIEW_CHARS = 160; // more than the widest row shows
const WAY_BACK = { whole: "Go to it in the view", cut: "Go to what is left of it", out: "Go to its summary" };

const transcriptPane = new Pane("transcript");
const viewPane = new Pane("view");

function showMessages(frame) {
  const entries = entriesOf(frame);
  const states = statesOf(frame);
  const keptPlace = transcriptPane.show(frame.transcript, (position) => transcriptRow(frame, position));
  if (!keptPlace) transcriptPane.scrollToEnd();
  transcriptPane.rows.forEach((row, position) => {
    if (row.dataset.state === states[position]) return;
    row.dataset.state = states[position];
    row.querySelector(".link").textContent = WAY_BACK[states[position]];
  });
  viewPane.show(frame.view, (index) => viewRow(frame, entries[index]));
  const out = states.filter((state) => state === "out").length;
  $("transcript-size").textContent = `${counted(states.length, "message")}, ${number(out)} out of view`;
  $("view-size").textContent = counted(entries.length, "message");
  const { fixed } = frame === data.end ? steps.at(-1) : frame;
  $("fixed").textContent = `about ${counted(fixed, "token")}`;
}

function markOriginals(start, stop) {
  transcriptPane.rows.forEach((row, position) => row.classList.toggle("chosen", start <= position && position < stop));
}

function revealOriginal(position) {
  const row = transcriptPane.rows[position];
  if (row) transcriptPane.reveal(row);
}

// Go to what the view has of a message: itself, or else its summary.
function revealInView(frame, position) {
  const shows = (entry) => entry === position || entry.shows?.some(([shown]) => shown === position);
  const row = viewPane.rows[entriesOf(frame).findIndex(shows)];
  const span = summaryOver(frame, position);
  if (row) {
    viewPane.reveal(row);
  } else if (span) {
    const summaryLink = $("view").querySelector(`.record[data-start="${span[0]}"] .link`);
    viewPane.reveal(summaryLink.closest("details"), summaryLink);
  }
}

function transcriptRow(frame, position) {
  const message = originalAt(frame, position);
  const wayBack = link("", () => go({ shown: position }));
  return messageRow(message, position, [links(wayBack, `ref ${message.ref}`), textBlock(message.text)]);
}

function viewRow(frame, entry) {
  if (!isWhole(entry)) return alteredRow(frame, entry);
  const message = originalAt(frame, entry);
  const row = messageRow(message, entry, [links(`ref ${message.ref}`), textBlock(message.text)]);
  row.dataset.state = "whole";
  return row;
}

function alteredRow(frame, entry) {
  const { by, tokens, of, cut, parts } = entry;
  const isMemory = parts.length > 1;
  const originals = of.map((position) => linkToOriginals(`Original: ${messageName(position)}`, position, position + 1));
  const ref = of.length ? originalAt(frame, of[0]).ref : alteredText(entry);
  const body = [links(...originals), ...parts.map(part)];
  const row = messageRow({ by, tokens, ref: isMemory ? "memory" : ref, text: alteredText(entry) }, of[0], body);
  row.dataset.state = cut.length && !isMemory ? "cut" : "added";
  row.open = isMemory;
  return row;
}

function part([text, start, stop]) {
  const words = texts[text].trim();
  const body = words && textBlock(words);
  if (start === undefined) return body;
  const heading = links(linkToOriginals(`Summary of ${spanName(start, stop)}`, start, stop));
  const record = element("div", { className: "record" }, heading, body);
  record.dataset.start = start;
  return record;
}

function messageRow({ by, tokens, ref, text }, position, body) {
  const heading = element(
    "summary",
    {},
    element("i", {}, position === undefined ? "" : number(position + 1)),
    element("b", { className: by.split(" ")[0], title: by, dir: "auto" }, by.replace(/^tool /, "")),
    element("span", { dir: "auto" }, text.slice(0, PREVIEW_CHARS)),
    element("small", {}, counted(tokens, "token")),
  );
  return element("details", { key: ref }, heading, ...body);
}

const textBlock = (text) => element("pre", { dir: "auto" }, text);
const links = (...children) => element("div", { className: "links" }, ...children);
const linkToOriginals = (label, start, stop) => link(label, () => go({ start, stop }));
