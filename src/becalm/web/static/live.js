// Keeps a page up to date by fetching it again and patching the parts marked data-live.
// Every page works without this script.

const REST_MS = 1000;
const PATIENCE_MS = 15000;

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
    old.replaceWith(fresh);
  } else if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.isEqualNode(fresh)) {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // What is unfolded is the reader's choice.
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

// Children with an id are matched by it, so that one keeps its focus and what was typed while others come and go.
function patchChildren(old, fresh) {
  const keyed = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  const unkeyed = [...old.childNodes].filter((child) => !child.id);
  const pairs = [...fresh.childNodes].map((child) => [child.id ? keyed.get(child.id) : unkeyed.shift(), child]);
  const kept = new Set(pairs.map(([match]) => match));
  for (const child of [...old.childNodes]) if (!kept.has(child)) child.remove();
  pairs.forEach(([match, child], place) => {
    if (match?.id) while (old.childNodes[place] !== match) old.append(old.childNodes[place]);
    else if (old.childNodes[place] !== (match ?? child)) old.insertBefore(match ?? child, old.childNodes[place] ?? null);
    if (match) patch(match, child);
  });
}

async function refresh() {
  const response = await fetch(document.body.dataset.source, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.redirected || (!response.ok && response.status !== 400)) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  document.getElementById("stale").hidden = fresh.body.dataset.watch === document.body.dataset.watch;
  for (const part of document.querySelectorAll("[data-live]")) {
    const match = fresh.getElementById(part.id);
    if (match) patch(part, match);
  }
}

async function keepFresh() {
  const began = performance.now();
  if (!document.hidden) {
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
  }
  // A slow page is asked for less often, so that open tabs never weigh on the store.
  setTimeout(keepFresh, Math.min(PATIENCE_MS, REST_MS + 5 * (performance.now() - began)));
}

if (document.body.dataset.source) setTimeout(keepFresh, REST_MS);

// A preview of another scope than the one in the fields must not be acted on.
for (const form of document.querySelectorAll("[data-outdates]")) {
  form.addEventListener("input", () => document.getElementById(form.dataset.outdates)?.setAttribute("inert", ""));
}

document.querySelector("nav [aria-current=page]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
