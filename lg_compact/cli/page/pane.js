// A scrolling list of rows that open. It stays quick with thousands, and keeps the reader's place as the step changes.
//
// A row is a <details> with its whole text in it, so that the browser's own find sees it. Rows come in blocks, and only
// the blocks on screen are laid out. Tab stops at one row, and the arrow keys move between them.

const ROW_HEIGHT = 28; // as in report.css
const ROWS_A_BLOCK = 50;

class Pane {
  rows = []; // those that the step has
  #element;
  #built = []; // those of later steps too, hidden
  #run;
  #wasOpen = new Map(); // by a row's key, which outlasts the row
  #lostPlace; // where the reader was, while the step lacks that row
  #tabStop;

  constructor(id) {
    this.#element = $(id);
    this.#element.onkeydown = (event) => this.#move(event);
    this.#element.onclick = ({ target }) => this.#showOpened(target.closest("summary")?.parentNode);
    this.#element.addEventListener("focusin", ({ target }) => {
      this.#lostPlace = undefined;
      this.#stopAt(target.closest("details"));
    });
  }

  // Show the first rows of a run. Returns whether an open row was on screen, and was kept where it was.
  show([run, length], makeRow) {
    const place = this.#lostPlace ?? this.#readersPlace();
    if (run !== this.#run) this.#clear();
    this.#run = run;
    while (this.#built.length < length) this.#append(makeRow(this.#built.length));
    this.#hideFrom(length);
    this.#stopAt(this.rows.includes(this.#tabStop) ? this.#tabStop : this.#likeliestRow());
    const same = place && this.rows.find((row) => row.key === place.key);
    this.#lostPlace = same ? undefined : place;
    if (same) this.#element.scrollTop += this.#offsetOf(same) - place.offset;
    return Boolean(same);
  }

  scrollToEnd() {
    this.#element.scrollTop = this.#element.scrollHeight;
  }

  // Open a row, and bring it or something in it on screen with the focus.
  reveal(row, target = row.firstChild) {
    row.open = true;
    target.focus({ preventScroll: true });
    target.scrollIntoView({ block: "start" });
  }

  // Open a row, and bring a range of its text on screen. The focus stays where it is.
  revealText(row, range) {
    row.open = true;
    row.scrollIntoView({ block: "nearest" });
    const box = this.#element.getBoundingClientRect();
    this.#element.scrollTop += range.getBoundingClientRect().top - box.top - box.height / 3;
    this.#element.scrollIntoView({ block: "nearest" });
    this.#stopAt(row);
  }

  // The lowest open row on screen, since the memory at the top is open without being asked.
  #readersPlace() {
    const isOnScreen = (row) => {
      const offset = this.#offsetOf(row);
      return offset > -row.offsetHeight && offset < this.#element.clientHeight;
    };
    const reading = this.rows.findLast((row) => row.open && isOnScreen(row));
    return reading && { key: reading.key, offset: this.#offsetOf(reading) };
  }

  #offsetOf(row) {
    return row.getBoundingClientRect().top - this.#element.getBoundingClientRect().top;
  }

  // A row at the foot of the pane would open out of sight. It opens after its click, hence the wait.
  #showOpened(row) {
    if (row && !row.open) requestAnimationFrame(() => row.scrollIntoView({ block: "nearest" }));
  }

  #likeliestRow() {
    return this.rows.find((row) => row.open) ?? this.rows[0];
  }

  #clear() {
    for (const row of this.#built) this.#wasOpen.set(row.key, row.open);
    this.#built = [];
    this.#element.replaceChildren();
  }

  #append(row) {
    if (this.#built.length % ROWS_A_BLOCK === 0) this.#element.append(element("div", { className: "block" }));
    row.open = this.#wasOpen.get(row.key) ?? row.open;
    row.firstChild.tabIndex = -1;
    this.#element.lastChild.append(row);
    this.#built.push(row);
  }

  #hideFrom(length) {
    this.rows = this.#built.slice(0, length);
    this.#built.forEach((row, index) => row.toggleAttribute("hidden", index >= length));
    this.#element.childNodes.forEach((block, index) => {
      const shown = this.rows.slice(index * ROWS_A_BLOCK, (index + 1) * ROWS_A_BLOCK);
      block.hidden = !shown.length;
      block.style.containIntrinsicHeight = `auto ${shown.length * ROW_HEIGHT}px`;
    });
  }

  #stopAt(row) {
    if (this.#tabStop) this.#tabStop.firstChild.tabIndex = -1;
    this.#tabStop = row;
    if (row) row.firstChild.tabIndex = 0;
  }

  #move(event) {
    if (event.target.tagName !== "SUMMARY") return;
    const at = this.rows.indexOf(event.target.parentNode);
    const wanted = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: this.rows.length - 1 }[event.key];
    if (!this.rows[wanted]) return;
    event.preventDefault();
    this.rows[wanted].firstChild.focus();
  }
}
