// Making elements and words. A string given here is only ever set as text.

const $ = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const link = (label, onclick) => element("button", { className: "link", onclick }, label);

const number = (value) => value.toLocaleString("en");
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const messageName = (position) => `message ${number(position + 1)}`;
const spanName = (start, stop) => `messages ${number(start + 1)} to ${number(stop)}`;
