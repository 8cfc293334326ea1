// Keeps a page current, or says that it is not.

const REFRESH_MS = 2000;
const REFRESH_WHILE_HIDDEN_MS = 30_000;
/** A page that is slow to make waits this many times as long, so that an open tab is no burden on its node. */
const WAIT_FOR_ITS_COST_TIMES = 3;
/** How late a refresh may be before the page says so. */
const PATIENCE_MS = 3000;
/** A page that is older says so, however slow it is to make. */
const OLDEST_MS = 15_000;
export const GIVE_UP_MS = 30_000;

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {Response} response */
export const isThisPage = (response) => response.url === location.href.split("#")[0];
export const isLive = () => byId("main").hasAttribute("data-live");

let timesShown = 0;
let shownAt = Date.now();
let staleAt = shownAt + Math.min(REFRESH_MS + performance.now() + PATIENCE_MS, OLDEST_MS);
/** Why the last refresh failed, or nothing. */
let failure = "";
/** Ends the wait for the next refresh. */
let wakeUp = () => {};

/**
 * @typedef {object} Answer
 * @property {Response} response
 * @property {Document} page
 * @property {string | undefined} cause What the node gave as its reason, if it refused.
 */

/**
 * @param {string} url
 * @param {RequestInit} [options]
 * @returns {Promise<Answer | null>} Null if no answer came from the node, as when a proxy answers in its place.
 */
export async function request(url, options) {
  try {
    const response = await fetch(url, { ...options, signal: AbortSignal.timeout(GIVE_UP_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return page.getElementById("refusal") && { response, page, cause: page.getElementById("cause")?.textContent };
  } catch {
    return null;
  }
}

/**
 * Changes only what differs, so that the selection, the focus, the scrolling and what was typed all stay.
 * @param {Document} page
 * @param {number} nextInMs When the next refresh should have come.
 */
export function show(page, nextInMs = REFRESH_MS) {
  const scrolledBack = [...document.querySelectorAll("pre.output")].filter(
    (output) => output.scrollTop + output.clientHeight < output.scrollHeight - 4,
  );
  for (const id of ["main", "account"]) {
    Idiomorph.morph(byId(id), page.getElementById(id), {
      callbacks: {
        beforeAttributeUpdated: (name, element) => !isTheBrowsersOwn(name, element),
        beforeNodeMorphed: (current, fresh) => !growText(current, fresh),
      },
    });
  }
  document.title = page.title;
  followOutput(scrolledBack);
  timesShown += 1;
  shownAt = Date.now();
  staleAt = shownAt + Math.min(nextInMs + PATIENCE_MS, OLDEST_MS);
  failure = "";
  sayIfStale();
}

/**
 * Whether the reader or forms.js has the say over an attribute, and not the node.
 * @param {string} name
 * @param {Element} element
 */
function isTheBrowsersOwn(name, element) {
  const isField = element.matches("input:not([type=hidden]), textarea, option, [name=ticket]");
  return name === "aria-disabled" || (isField && ["value", "checked", "selected"].includes(name));
}

/**
 * Setting a text anew would drop a selection in it, as in output that is still growing.
 * @param {Node} current
 * @param {Node} fresh
 */
function growText(current, fresh) {
  if (!(current instanceof Text && fresh instanceof Text && fresh.data.startsWith(current.data))) return false;
  if (fresh.length > current.length) current.appendData(fresh.data.slice(current.length));
  return true;
}

/** @param {Element[]} except */
function followOutput(except) {
  for (const output of document.querySelectorAll("pre.output")) {
    if (!except.includes(output)) output.scrollTop = output.scrollHeight;
  }
}

/** @returns {Promise<number>} How long to wait before the next refresh. */
async function refresh() {
  const [began, shownBefore] = [Date.now(), timesShown];
  const answer = await request(location.href);
  const took = Date.now() - began;
  const wait = Math.max(REFRESH_MS, WAIT_FOR_ITS_COST_TIMES * took);
  // A form's answer has been shown meanwhile, and may be newer than this one.
  if (timesShown !== shownBefore) return REFRESH_MS;
  const showsAnError = document.getElementById("cause") !== null;
  if (answer?.response.status === 401) location.reload();
  else if (!answer || !(answer.response.ok || showsAnError)) failure = answer?.cause ?? "The node does not answer.";
  else if (!isThisPage(answer.response)) location.replace(answer.response.url);
  else show(answer.page, wait + took);
  sayIfStale();
  return failure ? REFRESH_MS : wait;
}

async function keepRefreshing() {
  for (let wait = REFRESH_MS; isLive(); wait = await refresh()) {
    await new Promise((resolve) => {
      wakeUp = () => resolve(null);
      setTimeout(resolve, document.hidden ? Math.max(wait, REFRESH_WHILE_HIDDEN_MS) : wait);
    });
  }
}

/** It also runs on its own timer, since a node that hangs fails no request for a long time. */
function sayIfStale() {
  const isStale = isLive() && (failure !== "" || (Date.now() > staleAt && !document.hidden));
  const why = failure ? `It cannot refresh. ${failure}` : "Its node is slow to answer.";
  const text = isStale ? `This page is out of date. ${why}` : "";
  // The age is no part of the text, or a screen reader would say it all again each second.
  byId("stale").dataset.age = `Last updated ${Math.round((Date.now() - shownAt) / 1000)} s ago.`;
  if (byId("stale").textContent !== text) byId("stale").textContent = text;
  document.body.classList.toggle("stale", isStale);
  document.title = document.title.replace(/^(Out of date: )?/, isStale ? "Out of date: " : "");
}

document.addEventListener("visibilitychange", () => wakeUp());
// The browser may bring a page back as it was left, in the middle of an action.
addEventListener("pageshow", (event) => event.persisted && location.reload());
followOutput([]);
setInterval(sayIfStale, 1000);
keepRefreshing();
