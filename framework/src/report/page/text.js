
// A log, YAML or a response's body, with colours and a search.

const FIRST_ERROR = /(?<![\w-])(error|fatal|panic(ked)?|exception|traceback)(?![\w-])(?!"?[=:] ?(null|<?nil|""))|^[EF]\d{4} /i;
const COLOUR_CODE = /\x1b\[([\d;:]*)m/;

/** One of a terminal's 256 colours. @type {(number: number) => string} */
function terminalColour(number) {
  if (number < 16) return `var(--colour-${number % 8})`;
  if (number >= 232) return `rgb(${Array(3).fill(8 + 10 * (number - 232))})`;
  const levels = [36, 6, 1].map((unit) => Math.floor((number - 16) / unit) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level)})`;
}

/** @type {(style: Record<string, string>, parameters: string) => Record<string, string>} */
function restyle(style, parameters) {
  const codes = parameters.replace(/([34]8:2)::/g, "$1:").split(/[;:]/).map(Number);
  for (let code; (code = codes.shift()) !== undefined; ) {
    const isText = (code >= 30 && code <= 39) || (code >= 90 && code <= 97);
    if (isText || (code >= 40 && code <= 49) || (code >= 100 && code <= 107)) {
      let colour = code % 10 === 9 ? "" : terminalColour(code % 10);
      if (code % 10 === 8) colour = codes.shift() === 5 ? terminalColour(codes.shift() ?? 0) : `rgb(${codes.splice(0, 3)})`;
      // A pale background keeps the text readable in both themes.
      style = isText ? { ...style, color: colour } : { ...style, background: colour && `color-mix(in srgb, ${colour} 25%, transparent)` };
    } else if (code === 0) style = {};
    else if (code === 1 || code === 22) style = { ...style, fontWeight: code === 1 ? "bold" : "" };
    else if (code === 3 || code === 23) style = { ...style, fontStyle: code === 3 ? "italic" : "" };
    else if (code === 4 || code === 24) style = { ...style, textDecoration: code === 4 ? "underline" : "" };
  }
  return style;
}

/** @type {(parent: HTMLElement, text: string) => HTMLElement} */
function addLine(parent, text) {
  const [plain, ...rest] = text.split(COLOUR_CODE);
  const line = add(parent, "div", "line", plain);
  /** @type {Record<string, string>} */
  let style = {};
  for (let index = 0; index < rest.length; index += 2) {
    style = restyle(style, rest[index]);
    if (rest[index + 1]) Object.assign(add(line, "span", "", rest[index + 1]).style, style);
  }
  return line;
}

/** @type {(fills: boolean) => void} */
function fillWindow(fills) {
  const viewer = document.getElementById("viewer");
  if (!viewer) return;
  viewer.classList.toggle("full", fills);
  byId("fill").textContent = fills ? "Leave full window" : "Fill window";
}

/**
 * Adds the viewer, which must be the panel's last part. It opens on the line that `opensAt` finds, or else at the
 * end for a log and at the top for other text. A shared log can be narrowed to this namespace.
 * @type {(parent: HTMLElement, text: string, options: {opensAt?: RegExp, isLog?: boolean, isShared?: boolean}) => void}
 */
function addText(parent, text, { isLog = false, opensAt = isLog ? FIRST_ERROR : undefined, isShared = false }) {
  const viewer = Object.assign(add(parent, "div"), { id: "viewer" });
  const tools = add(viewer, "div", "tools");
  const search = /** @type {HTMLInputElement} */ (add(tools, "input"));
  Object.assign(search, { id: "search", type: "search", placeholder: "Search", ariaLabel: "Search this text", autocomplete: "off" });
  const count = Object.assign(add(tools, "span"), { role: "status" });
  const box = Object.assign(add(viewer, "div"), { id: "text", tabIndex: 0 });
  const lines = text ? text.replace(/\n$/, "").split("\n").map((line) => addLine(box, line)) : [];
  const nothing = Object.assign(add(box, "p", "", isLog ? "It printed nothing." : "It is empty."), { hidden: lines.length > 0 });

  /** @type {(line: HTMLElement) => void} */
  const reveal = (line) => {
    box.querySelector(".current")?.classList.remove("current");
    line.classList.add("current");
    box.scrollTop = line.offsetTop - (isLog || search.value ? box.clientHeight / 3 : 0);
  };
  const open = () => {
    const line = opensAt && lines.find((it) => !it.hidden && opensAt.test(it.textContent ?? ""));
    if (line) reveal(line);
    else box.scrollTop = isLog ? box.scrollHeight : 0;
  };
  /** @type {(position: number) => number} */
  const find = (position) => {
    const wanted = search.value.toLowerCase();
    /** @type {(line: HTMLElement) => boolean} */
    const matches = (line) => wanted !== "" && !line.hidden && (line.textContent ?? "").toLowerCase().includes(wanted);
    const hits = lines.filter((line) => line.classList.toggle("hit", matches(line)));
    const index = hits.length && (position + hits.length) % hits.length;
    if (hits.length > 0) reveal(hits[index]);
    count.textContent = wanted && (hits.length > 0 ? `${index + 1} of ${hits.length}` : "No match");
    return index;
  };
  let position = 0;
  search.oninput = () => (position = find(0));
  search.onkeydown = (key) => {
    if (key.key === "Enter") position = find(position + (key.shiftKey ? -1 : 1));
  };

  if (isShared) {
    const only = add(tools, "button", "", "This namespace only");
    Object.assign(only, { ariaPressed: "false" }).onclick = () => {
      const narrows = only.ariaPressed === "false";
      only.ariaPressed = String(narrows);
      for (const line of lines) line.hidden = narrows && !line.textContent?.includes(report.namespace);
      Object.assign(nothing, { textContent: `No line names ${report.namespace}.`, hidden: lines.some((it) => !it.hidden) });
      open();
      position = find(0);
    };
  }
  Object.assign(add(tools, "button", "", "Fill window"), { id: "fill" }).onclick = () => fillWindow(!viewer.classList.contains("full"));
  open();
}
