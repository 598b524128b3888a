// The search box: a phrase's story over all the steps, and its matches at this one.

// Enough to see where they lie in a message. A one-letter phrase would otherwise take millions of ranges.
const MAX_MATCHES_PER_TEXT = 50;

class Search {
  #chart;
  #finder;
  #stretches = [];
  #ranges = new WeakMap(); // by row
  #matches = [];
  #chosen = -1;

  constructor(chart) {
    this.#chart = chart;
  }

  follow(phrase) {
    if (phrase === (this.#finder?.phrase ?? "")) return;
    this.#finder = phrase ? new Finder(phrase) : undefined;
    this.#stretches = phrase ? stretchesOf(this.#finder) : [];
    this.#ranges = new WeakMap();
    this.#chart.underline(this.#stretches);
    $("found").hidden = !phrase;
    $("stretches").replaceChildren(...this.#stretches.map(stretchItem));
    $("recall").textContent = phrase && recallOf(this.#finder);
  }

  // Mark the matches in the panes, which must be showing this step.
  markStep(index) {
    this.#stretches.forEach(({ first, last }, at) => {
      const item = $("stretches").children[at];
      const isCurrent = first <= index && index <= last;
      item.ariaCurrent = String(isCurrent);
      if (isCurrent) $("stretches").scrollTop = item.offsetTop - $("stretches").clientHeight / 3;
    });
    this.#matches = [];
    this.#chosen = -1;
    const [inView, inTranscript] = [viewPane, transcriptPane].map((pane) => this.#mark(pane));
    $("matches").textContent = `Here: ${counted(inView, "message")} in view, ${number(inTranscript)} in the transcript`;
    CSS.highlights.set("match", new Highlight());
    for (const { range } of this.#matches) CSS.highlights.get("match").add(range);
    CSS.highlights.delete("chosen");
  }

  // Go to the next match, or with -1 to the one before. Those in the view come first.
  advance(by) {
    if (!this.#matches.length) return;
    const from = by < 0 ? Math.max(0, this.#chosen) : this.#chosen;
    this.#chosen = (from + by + this.#matches.length) % this.#matches.length;
    const { pane, row, range } = this.#matches[this.#chosen];
    CSS.highlights.set("chosen", new Highlight(range));
    pane.revealText(row, range);
  }

  // Returns how many of the pane's rows match.
  #mark(pane) {
    let matching = 0;
    for (const row of pane.rows) {
      if (!this.#ranges.has(row)) this.#ranges.set(row, this.#finder ? rangesIn(row, this.#finder.pattern) : []);
      const ranges = this.#ranges.get(row);
      row.classList.toggle("match", ranges.length > 0);
      this.#matches.push(...ranges.map((range) => ({ pane, row, range })));
      if (ranges.length) matching += 1;
    }
    return matching;
  }
}

function rangesIn(row, pattern) {
  const everywhere = new RegExp(pattern, `g${pattern.flags}`);
  return [...row.querySelectorAll("pre")].flatMap((block) => {
    const matches = [...block.textContent.matchAll(everywhere)].slice(0, MAX_MATCHES_PER_TEXT);
    return matches.map((match) => {
      const range = new Range();
      range.setStart(block.firstChild, match.index);
      range.setEnd(block.firstChild, match.index + match[0].length);
      return range;
    });
  });
}

function stretchItem({ first, last, state, why }) {
  const label = first === last ? `Step ${number(first + 1)}` : `Steps ${number(first + 1)} to ${number(last + 1)}`;
  const toStep = link(label, () => go({ index: first }));
  return element("li", { className: state }, toStep, element("span", {}, why));
}
