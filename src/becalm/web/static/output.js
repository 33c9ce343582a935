// Shows a run's live output on its page. What the run says only ever becomes text nodes.

const KEPT = 200;
const LONGEST_VALUE = 2000;
const RETRY_MS = 5000;
// What the server marks in the rest of the page: characters that hide text or reorder it.
const UNSEEN = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

const card = document.getElementById("output");
const list = card.querySelector("ol");
const unfinished = new Map(); // By call, the element that its text goes on in.
let after = card.dataset.after;
let source = null;

function element(name, className, text = "") {
  return Object.assign(document.createElement(name), { className, textContent: text });
}

function write(parent, text) {
  text.split(UNSEEN).forEach((piece, place) => {
    if (place % 2 === 0) return parent.append(piece);
    const code = piece.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    parent.append(element("mark", "unseen", `U+${code}`));
  });
}

function add(chunk, className) {
  const [item, name, body] = [element("li", ""), element("span", "role"), element("span", className)];
  write(name, chunk.names.join(" / "));
  item.dataset.call = chunk.call ?? "";
  item.append(name, body);
  list.append(item);
  unfinished.delete(null); // No `end` follows the agent's own text.
  if (list.children.length > KEPT) {
    list.firstElementChild.remove();
    document.getElementById("output-cut").hidden = false;
  }
  return body;
}

function show(chunk) {
  if (chunk.kind === "text") {
    if (!unfinished.get(chunk.call)?.isConnected) unfinished.set(chunk.call, add(chunk, "text"));
    write(unfinished.get(chunk.call), chunk.value);
  } else if (chunk.kind === "value") {
    const [body, text] = [add(chunk, "literal"), JSON.stringify(chunk.value)];
    write(body, text.slice(0, LONGEST_VALUE));
    if (text.length > LONGEST_VALUE) body.append(element("span", "cut", "The rest is cut off."));
  } else if (chunk.kind !== "status") {
    unfinished.delete(chunk.call);
    if (chunk.kind === "retract") for (const item of [...list.children]) if (item.dataset.call === chunk.call) item.remove();
  }
  card.hidden = list.children.length === 0;
}

// A number that JavaScript would round is kept as it was written.
function exact(_, value, context) {
  return typeof value === "number" && context ? JSON.rawJSON(context.source) : value;
}

// A browser has six connections for a site, so a tab that is out of sight gives its own up.
function connect() {
  source?.close();
  if (document.hidden) return;
  const own = (source = new EventSource(`${card.dataset.stream}&after=${after}`));
  own.onmessage = (event) => {
    const chunk = JSON.parse(event.data, exact);
    after = chunk.id;
    show(chunk);
  };
  // It gives up on an error page, and once the run has ended. Someone may yet retry a failed run.
  own.onerror = () => {
    const over = document.querySelector("h1 .is-done, h1 .is-cancelled");
    if (own.readyState === EventSource.CLOSED && !over) setTimeout(() => own === source && connect(), RETRY_MS);
  };
}

document.addEventListener("visibilitychange", connect);
connect();
