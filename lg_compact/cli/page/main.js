// Where the reader is, which the address holds, and the controls that change it.
//
// A place is the `index` of a frame, a `phrase`, and at most one target: the originals from `start` to `stop`, or what
// is `shown` of one message in the view. As an address, counted from 1: #step=12&find=refund&messages=3-20 or &shown=3.

// A held key or a typed word makes one entry in the history, which browsers limit, and a word one search.
const PAUSE_MS = 200;

const chart = new Chart();
const search = new Search(chart);
let place;
let waiting;

function addressOf({ index, phrase, start, stop, shown }) {
  const fields = new URLSearchParams({ step: index === END ? "end" : index + 1 });
  if (phrase) fields.set("find", phrase);
  if (start !== undefined) fields.set("messages", `${start + 1}-${stop}`);
  if (shown !== undefined) fields.set("shown", shown + 1);
  return `#${fields}`;
}

// Whatever in the address makes no sense is passed over.
function placeAt(address) {
  const fields = new URLSearchParams(address.slice(1));
  const fromOne = (text) => (/^[1-9]\d*$/.test(text) ? text - 1 : undefined);
  const step = fromOne(fields.get("step")) ?? compactionSteps.at(-1) ?? END;
  const [first, last = first] = (fields.get("messages") ?? "").split("-");
  const phrase = fields.size ? fields.get("find") : data.found?.phrase;
  return {
    index: fields.get("step") === "end" ? END : Math.min(step, END - 1),
    phrase: tidy(phrase ?? ""),
    start: fromOne(first),
    stop: Number(last),
    shown: fromOne(fields.get("shown")),
  };
}

const tidy = (phrase) => phrase.slice(0, $("phrase").maxLength).trim().replace(/\s+/g, " ");

function describe(index) {
  if (index === END) return "After the last call, as the ledger stands";
  const { tokens, compacted, before, doubtful } = steps[index];
  let size = `${number(tokens)} tokens`;
  if (compacted) size = before ? `compacted from ${number(before)} to ${size}` : `compacted to ${size}`;
  else if (cutSteps.includes(index)) size += ", with a new cut";
  return `Step ${number(index + 1)} of ${number(steps.length)}: ${size}${doubtful ? ". The real one differed" : ""}`;
}

function render() {
  const { index, phrase, start, stop, shown } = place;
  $("place").textContent = describe(index);
  $("step").value = index + 1;
  $("previous").disabled = !(compactionSteps[0] < index);
  $("next").disabled = !(compactionSteps.at(-1) > index);
  chart.point(index);
  search.follow(phrase);
  showMessages(frames[index]);
  markOriginals(start, stop);
  search.markStep(index);
  if (start !== undefined) revealOriginal(start);
  if (shown !== undefined) revealInView(frames[index], shown);
}

// Change the place without touching the history, as during a drag. A target is not carried along.
function show(changes) {
  place = { index: place.index, phrase: place.phrase, ...changes };
  render();
}

function remember() {
  if (addressOf(place) !== location.hash) history.pushState(null, "", addressOf(place));
}

function go(changes) {
  remember();
  show(changes);
  remember();
}

function afterPause(action) {
  clearTimeout(waiting);
  waiting = setTimeout(action, PAUSE_MS);
}

function followAddress() {
  clearTimeout(waiting);
  place = placeAt(location.hash);
  history.replaceState(null, "", addressOf(place));
  $("phrase").value = place.phrase;
  render();
}

function findTyped() {
  const phrase = tidy($("phrase").value);
  if (phrase === place.phrase) return;
  show({ phrase });
  history.replaceState(null, "", addressOf(place));
}

$("step").max = steps.length;
$("step").oninput = () => show({ index: $("step").value - 1 });
$("step").onchange = () => afterPause(remember);
$("previous").onclick = () => go({ index: compactionSteps.findLast((index) => index < place.index) });
$("next").onclick = () => go({ index: compactionSteps.find((index) => index > place.index) });
$("end").onclick = () => go({ index: END });

$("chart").onpointerdown = (event) => {
  $("chart").setPointerCapture(event.pointerId);
  show({ index: chart.stepAt(event) });
};
$("chart").onpointermove = (event) => {
  if ($("chart").hasPointerCapture(event.pointerId)) show({ index: chart.stepAt(event) });
};
$("chart").onlostpointercapture = remember;

$("phrase").oninput = () => afterPause(findTyped);
$("phrase").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  findTyped();
  search.advance(event.shiftKey ? -1 : 1);
};

history.scrollRestoration = "manual"; // or Back would undo the scroll to a target
window.onhashchange = followAddress;
followAddress();
