// Builds the page. Text only ever becomes text nodes, so no name can become markup.

export const $ = (selector) => document.querySelector(selector);

/** `el("td.number", {title}, "text", child)`. Properties are optional, and empty children are skipped. */
export function el(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    const { style, ...properties } = children.shift();
    Object.assign(node.style, style);
    Object.assign(node, properties);
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

/** Leaves a node alone while `key` is unchanged, so that clicks, focus and open menus survive a refresh. */
export function fill(node, key, children) {
  const text = JSON.stringify(key);
  if (node.key === text) return;
  node.key = text;
  node.replaceChildren(...[children()].flat().filter(Boolean));
}

export const empty = (text) => el("p.empty", text);

export function table(headings, rows, otherwise) {
  if (!rows.length) return el("caption", empty(otherwise));
  return [el("thead", el("tr", headings.map(([text, kind = ""]) => el(`th.${kind}`, text)))), el("tbody", rows)];
}

/** A row of buttons of which one is pressed. */
export function choice(node, options, current, choose, disabled = []) {
  fill(node, [options, current, disabled], () =>
    options.map(([value, text]) => {
      const state = { ariaPressed: String(value === current), disabled: disabled.includes(value) };
      return el("button", { ...state, onclick: () => choose(value) }, text);
    }));
}

export const powerOfTen = (power) => `10${[...String(+power)].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("")}`;

export function figure(value, digits = 3) {
  if (value == null) return "–";
  if (value >= 1e6 || (value > 0 && value < 1e-4)) {
    const [mantissa, power] = value.toExponential(digits - 1).split("e");
    return +mantissa === 1 ? powerOfTen(power) : `${+mantissa}×${powerOfTen(power)}`;
  }
  return value.toLocaleString("en", value >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

export const whole = (count) => Math.round(count).toLocaleString("en");
export const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);
export const utc = (seconds) => (seconds == null ? "–" : new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " "));
export const micrometres = (um) => (um >= 1000 ? `${figure(um / 1000)} mm` : `${figure(um)} µm`);

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${+(seconds / size).toFixed(1)} ${unit}`;
}

let toastTimer;
export function toast(text) {
  Object.assign($("#toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), 7000);
}

/** The typed answer, or true if none is wanted; null if the question is dismissed. */
export function ask(question, action, { typed = true } = {}) {
  const dialog = $("#ask");
  $("#question").textContent = question;
  $("#yes").textContent = action;
  Object.assign($("#answer"), { value: "", hidden: !typed, required: typed });
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? !typed || $("#answer").value : null);
  });
}

/** A value that this browser keeps between visits. */
export function remembered(name, otherwise) {
  let value = JSON.parse(localStorage.getItem(`streamer.${name}`)) ?? otherwise;
  return {
    get value() { return value; },
    set value(next) { localStorage.setItem(`streamer.${name}`, JSON.stringify((value = next))); },
  };
}

/** Asks main.js to refresh the page that is showing. */
export const refreshNow = () => dispatchEvent(new Event("refresh"));
