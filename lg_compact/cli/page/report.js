// Text is only ever set as text. A message's body is built when it is opened, and only visible blocks are laid out.
"use strict";

const $ = (id) => document.getElementById(id);
const { window: limit, messages, steps, stored, runs, texts } = JSON.parse($("data").textContent);
const compactions = steps.flatMap((step, index) => (step.before ? [index] : []));
const ROW_HEIGHT = 28;
const ROWS_A_BLOCK = 50;
const MARGIN = { left: 48, right: 24, top: 12, bottom: 22 };
let current = 0;

const number = (value) => value.toLocaleString("en");
const counted = (value) => `${number(value)} message${value === 1 ? "" : "s"}`;
const short = (value) => value.toLocaleString("en", { notation: "compact" });

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Messages

function row(place, by, text, note, body) {
  const heading = element(
    "summary",
    {},
    element("i", {}, place === null ? "" : number(place + 1)),
    element("b", { className: by.split(" ")[0], title: by }, by.replace(/^tool /, "")),
    element("span", {}, text.slice(0, 160)),
    element("small", {}, note),
  );
  const made = element("details", {}, heading);
  made.fill = () => made.childElementCount === 1 && made.append(...body());
  heading.onclick = made.ontoggle = made.fill;
  return made;
}

function original(position) {
  const { by, text, ref, tokens } = messages[position];
  const body = () => [element("pre", {}, text), element("footer", {}, `ref ${ref}`)];
  return row(position, by, text, `${number(tokens)} tokens`, body);
}

function link(start, stop, label) {
  return element("button", { className: "link", onclick: () => choose(start, stop) }, label);
}

function part([text, start, stop]) {
  const body = element("pre", {}, texts[text].trim());
  if (start === undefined) return texts[text].trim() && body;
  const label = `Summary of messages ${number(start + 1)} to ${number(stop)}`;
  return element("div", { className: "record" }, link(start, stop, label), body);
}

function altered({ by, of, parts }) {
  const isMemory = parts.length > 1;
  const source = of === null ? [] : [link(of, of + 1, `Original: message ${number(of + 1)}`)];
  const note = isMemory ? "with summaries" : of === null ? "added" : "changed";
  const made = row(of, by, texts[parts[0][0]], note, () => [...parts.map(part), ...source]);
  made.className = "changed";
  if (isMemory) {
    made.open = true;
    made.fill();
  }
  return made;
}

// A row is built once, and hidden while the chosen step comes before it.
function pane(id) {
  let rows = [];
  const blocks = $(id).children;
  return {
    clear() {
      rows = [];
      $(id).replaceChildren();
    },
    show(length, makeRow) {
      while (rows.length < length) {
        if (rows.length % ROWS_A_BLOCK === 0) $(id).append(element("div", { className: "block" }));
        rows.push($(id).lastChild.appendChild(makeRow(rows.length)));
      }
      rows.forEach((made, index) => made.toggleAttribute("hidden", index >= length));
      Array.from(blocks).forEach((block, index) => {
        const shown = Math.max(0, Math.min(ROWS_A_BLOCK, length - index * ROWS_A_BLOCK));
        block.style.containIntrinsicHeight = `auto ${shown * ROW_HEIGHT}px`;
        block.hidden = !shown;
      });
      return rows;
    },
  };
}

const transcriptPane = pane("transcript");
const viewPane = pane("view");
let originals = [];
let shownRun;

function scrollToMessage(position) {
  const top = (node) => node.getBoundingClientRect().top;
  $("transcript").scrollTop += top(originals[position]) - top($("transcript")) - 2 * ROW_HEIGHT;
}

function choose(start, stop) {
  originals.forEach((made, position) => made.classList.toggle("chosen", start <= position && position < stop));
  if (stop - start === 1) originals[start].open = true;
  scrollToMessage(start);
}

function showView([run, length], existing) {
  const entries = runs[run].slice(0, length);
  const states = new Map(entries.map((entry) => (typeof entry === "number" ? [entry, ""] : [entry.of, "changed"])));
  states.delete(null);
  originals = transcriptPane.show(existing, original);
  originals.forEach((made, position) => {
    const state = states.get(position) ?? "out";
    if (made.className !== state) made.className = state;
  });
  if (run !== shownRun) viewPane.clear();
  shownRun = run;
  viewPane.show(length, (index) => (typeof entries[index] === "number" ? original : altered)(entries[index]));
  $("transcript-size").textContent = `${counted(existing)}, ${number(existing - states.size)} out of view`;
  $("view-size").textContent = counted(length);
  $("transcript").scrollTop = $("transcript").scrollHeight;
}

// The chart

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return $("chart").appendChild(made);
}

function ticks(most, wanted) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, most / wanted)));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power * wanted >= most);
  return Array.from({ length: Math.floor(most / gap) + 1 }, (_, index) => index * gap);
}

const plotWidth = () => $("chart").clientWidth - MARGIN.left - MARGIN.right;
const x = (index) => MARGIN.left + (plotWidth() * index) / Math.max(1, steps.length - 1);

function drawChart() {
  const bottom = $("chart").clientHeight - MARGIN.bottom;
  const most = $("zoom").checked ? 1.2 * limit : steps.reduce((top, step) => Math.max(top, step.whole), 1.1 * limit);
  const y = (tokens) => bottom - ((bottom - MARGIN.top) * tokens) / most;
  const across = (tokens) => `M${MARGIN.left},${y(tokens)}h${plotWidth()}`;
  const line = (key) => "M" + steps.map((step, index) => `${x(index)},${y(step[key])}`).join("L");
  $("chart").replaceChildren();
  for (const tokens of ticks(most, 6)) {
    shape("path", { d: across(tokens) });
    shape("text", { x: MARGIN.left - 7, y: y(tokens) + 4, "text-anchor": "end" }, short(tokens));
  }
  for (const step of ticks(steps.length, 8)) {
    const place = { x: x(Math.max(0, step - 1)), y: bottom + 15, "text-anchor": "middle" };
    if (step !== 1) shape("text", place, step ? number(step) : "step 1");
  }
  shape("path", { class: "area", d: `${line("tokens")}V${bottom}H${MARGIN.left}Z` });
  shape("path", { class: "whole", d: line("whole") });
  shape("path", { class: "window", d: across(limit) });
  shape("path", { class: "view", d: line("tokens") });
  const r = compactions.length > 60 ? 1.5 : 3.5;
  for (const index of compactions) shape("circle", { cx: x(index), cy: y(steps[index].tokens), r });
  shape("path", { class: "cursor", id: "cursor", d: `M0,${MARGIN.top}V${bottom}` });
  moveCursor();
}

function moveCursor() {
  $("cursor").setAttribute("transform", `translate(${x(current)})`);
}

// Moving between steps

function go(index) {
  current = Math.max(0, Math.min(steps.length - 1, index));
  const { view, tokens, before, messages: existing } = steps[current];
  const size = before ? `compacted from ${number(before)} to ${number(tokens)}` : number(tokens);
  $("place").textContent = `Step ${number(current + 1)} of ${number(steps.length)}: ${size} tokens`;
  $("step").value = current + 1;
  $("previous").disabled = !(compactions[0] < current);
  $("next").disabled = !(compactions.at(-1) > current);
  moveCursor();
  showView(view, existing);
}

$("step").max = steps.length;
$("step").oninput = () => go($("step").value - 1);
$("previous").onclick = () => go(compactions.findLast((index) => index < current));
$("next").onclick = () => go(compactions.find((index) => index > current));
$("chart").onpointerdown = $("chart").onpointermove = (event) => {
  const share = (event.clientX - $("chart").getBoundingClientRect().left - MARGIN.left) / plotWidth();
  if (event.buttons) go(Math.round(share * (steps.length - 1)));
};
$("stored").hidden = !stored;
$("stored").onclick = () => {
  $("place").textContent = "The view that the thread's own ledger gives now";
  showView(stored, messages.length);
};
$("zoom").checked = steps.at(-1).whole > 6 * limit;
$("zoom").onchange = window.onresize = drawChart;
drawChart();
go(compactions.at(-1) ?? steps.length - 1);
