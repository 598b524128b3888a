// The size of each request against the window, with a mark for each compaction and cut.

const MARGIN = { left: 48, right: 24, top: 12, bottom: 30 };
const READOUT_GAP = 10;
// Past this many, marks of the full size would run into each other.
const MAX_LARGE_MARKS = 60;

class Chart {
  #svg = $("chart");
  #index = 0;
  #stretches = [];

  constructor() {
    const last = steps.at(-1);
    $("zoom").checked = last.whole > 6 * last.window; // or the view would be a sliver along the axis
    $("zoom").onchange = () => this.#draw();
    this.#svg.addEventListener("pointermove", (event) => this.#showReadout(this.stepAt(event)));
    this.#svg.addEventListener("pointerleave", () => this.#hideReadout());
    new ResizeObserver(() => this.#draw()).observe(this.#svg);
    this.#draw();
  }

  // The index of the step under the pointer.
  stepAt({ clientX }) {
    const share = (clientX - this.#svg.getBoundingClientRect().left - MARGIN.left) / this.#width;
    return Math.round(Math.max(0, Math.min(1, share)) * (steps.length - 1));
  }

  point(index) {
    this.#index = Math.min(index, steps.length - 1);
    $("cursor").setAttribute("transform", `translate(${this.#x(this.#index)})`);
  }

  // Show under the axis where a phrase is in view.
  underline(stretches) {
    this.#stretches = stretches;
    this.#draw();
  }

  // Give a step's figures beside a line through it, without choosing the step.
  #showReadout(index) {
    const { tokens, whole, limit, compacted } = steps[index];
    const [readout, x] = [$("readout"), this.#x(index)];
    readout.textContent = [
      `Step ${number(index + 1)}${compacted ? ", compacted" : ""}`,
      `The model sees ${number(tokens)} tokens`,
      `Whole transcript: ${number(whole)}`,
      `Prompt limit: ${number(limit)}`,
    ].join("\n");
    readout.hidden = false;
    const fitsOnTheRight = x + READOUT_GAP + readout.offsetWidth <= this.#svg.clientWidth;
    readout.style.left = `${fitsOnTheRight ? x + READOUT_GAP : Math.max(0, x - READOUT_GAP - readout.offsetWidth)}px`;
    $("hover").setAttribute("d", `M${x},${MARGIN.top}V${this.#bottom}`);
  }

  #hideReadout() {
    $("readout").hidden = true;
    $("hover").removeAttribute("d");
  }

  get #width() {
    return this.#svg.clientWidth - MARGIN.left - MARGIN.right;
  }

  get #bottom() {
    return this.#svg.clientHeight - MARGIN.bottom;
  }

  #x(index) {
    return MARGIN.left + (this.#width * index) / Math.max(1, steps.length - 1);
  }

  #draw() {
    const highest = (key) => steps.reduce((top, step) => Math.max(top, step[key]), 0);
    const most = Math.max(1.15 * highest("window"), 1.05 * highest("tokens"), $("zoom").checked ? 0 : highest("whole"));
    const y = (tokens) => this.#bottom - ((this.#bottom - MARGIN.top) * tokens) / most;
    this.#svg.replaceChildren();
    this.#drawAxes(most, y);
    this.#drawLines(y);
    this.#drawMarks(y);
    this.#add("path", { id: "hover" });
    this.#add("path", { id: "cursor", d: `M0,${MARGIN.top}V${this.#bottom}` });
    this.point(this.#index);
  }

  #drawAxes(most, y) {
    for (const tokens of ticks(most, 6)) {
      const label = tokens.toLocaleString("en", { notation: "compact" });
      this.#add("path", { d: `M${MARGIN.left},${y(tokens)}h${this.#width}` });
      this.#add("text", { x: MARGIN.left - 7, y: y(tokens) + 4, "text-anchor": "end" }, label);
    }
    const pixelsALabel = 80;
    for (const step of ticks(steps.length, Math.max(2, this.#width / pixelsALabel))) {
      const place = { x: this.#x(Math.max(0, step - 1)), y: this.#bottom + 23, "text-anchor": "middle" };
      if (step !== 1) this.#add("text", place, step ? number(step) : "step 1");
    }
  }

  #drawLines(y) {
    // A line ends at the right edge, so that a single step has one too.
    const points = (key) => steps.map((step, index) => `${this.#x(index)},${y(step[key])}`);
    const line = (key) => `M${points(key).join("L")}H${MARGIN.left + this.#width}`;
    this.#add("path", { class: "area", d: `${line("tokens")}V${this.#bottom}H${MARGIN.left}Z` });
    for (const key of ["whole", "window", "limit", "tokens"]) this.#add("path", { class: key, d: line(key) });
  }

  #drawMarks(y) {
    const r = compactionSteps.length > MAX_LARGE_MARKS ? 1.5 : 3.5;
    for (const index of compactionSteps) this.#add("circle", { cx: this.#x(index), cy: y(steps[index].tokens), r });
    for (const index of cutSteps) this.#add("path", { class: "cut", d: `M${this.#x(index)},${this.#bottom}v-8` });
    for (const { first, last, state } of this.#stretches.filter(isInView)) {
      const d = `M${this.#x(first)},${this.#bottom + 7}H${this.#x(last)}`;
      this.#add("path", { class: `stretch ${state}`, d });
    }
  }

  #add(tag, attributes, text = "") {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text;
    this.#svg.append(made);
  }
}

// Round numbers from 0 to `most`, at most about `wanted` of them.
function ticks(most, wanted) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, most / wanted)));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power * wanted >= most);
  return Array.from({ length: Math.floor(most / gap) + 1 }, (_, index) => index * gap);
}
