// Keeps a page up to date by fetching it again and patching the parts marked data-live.
// Every page works without this script.

const REST_MS = 1000;
const PATIENCE_MS = 15000;
// A form that acts is never patched: it keeps what was typed, and the random value by which it acts only once.
const FORMS = "form[data-version]";
const typedIn = new WeakSet();

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
    old.replaceWith(fresh);
  } else if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.matches(FORMS) && !old.isEqualNode(fresh)) {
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

// Whether patching would change what a form is about, or take one from under the reader's hands.
function outdates(fresh) {
  if (fresh.body.dataset.watch !== document.body.dataset.watch) return true;
  return [...document.querySelectorAll(FORMS)].some((form) => {
    const match = fresh.getElementById(form.id);
    return match ? match.dataset.version !== form.dataset.version : typedIn.has(form);
  });
}

async function refresh() {
  const response = await fetch(document.body.dataset.source, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.redirected || (!response.ok && response.status !== 400)) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const stale = outdates(fresh);
  document.getElementById("stale").hidden = !stale;
  for (const part of document.querySelectorAll(stale ? "#nav[data-live]" : "[data-live]")) {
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

document.addEventListener("input", (event) => event.target.form && typedIn.add(event.target.form));

// The second half of a double click must not land on whatever the first has brought up.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(`${FORMS} button`)) event.preventDefault();
});

// A page that answers a form becomes an ordinary one, so that Back and Reload fetch it and send nothing.
if (document.body.classList.contains("signed-in")) history.replaceState(null, "", document.body.dataset.address + location.hash);
