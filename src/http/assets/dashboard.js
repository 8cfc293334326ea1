// Keeps a page current or says that it is not, and sends its forms without leaving it.

const REFRESH_MS = 2000;
const REFRESH_WHILE_HIDDEN_MS = 30_000;
/** A page that is slow to make waits this many times as long, so that an open tab is no burden on its node. */
const REST_FOR_ITS_COST_TIMES = 3;
/** How late a refresh may be before the page says so. */
const PATIENCE_MS = 3000;
/** A page that is older says so, however slow it is to make. */
const OLDEST_MS = 15_000;
const GIVE_UP_MS = 30_000;
/** Buttons rest for this long after a click. A second one might meet another button in the same place. */
const DOUBLE_CLICK_MS = 500;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let shownAt = Date.now();
let staleAt = shownAt + Math.min(REFRESH_MS + performance.now() + PATIENCE_MS, OLDEST_MS);
/** Why the last refresh failed, or nothing. */
let failure = "";
/** Rises with each action, so that an answer from before it is not shown after it. */
let generation = 0;
let isActing = false;
let isUsingKeys = false;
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
async function request(url, options) {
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
function show(page, nextInMs) {
  const scrolledBack = [...document.querySelectorAll("pre.output")].filter(
    (output) => output.scrollTop + output.clientHeight < output.scrollHeight - 4,
  );
  const kept = "input:not([type=hidden]), textarea, option, [name=ticket]";
  for (const id of ["main", "account"]) {
    Idiomorph.morph(byId(id), page.getElementById(id), {
      callbacks: {
        beforeAttributeUpdated: (name, element) => !(/^(value|checked|selected)$/.test(name) && element.matches(kept)),
        beforeNodeMorphed: (current, fresh) => !growText(current, fresh),
      },
    });
  }
  document.title = page.title;
  followOutput(scrolledBack);
  shownAt = Date.now();
  staleAt = shownAt + Math.min(nextInMs + PATIENCE_MS, OLDEST_MS);
  failure = "";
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

/** @param {Response} response */
const isThisPage = (response) => response.url === location.href.split("#")[0];
const isLive = () => byId("main").hasAttribute("data-live");

/** @returns {Promise<number>} How long to wait before the next refresh. */
async function refresh() {
  const [began, asked] = [Date.now(), generation];
  const answer = await request(location.href);
  const took = Date.now() - began;
  const rest = Math.max(REFRESH_MS, REST_FOR_ITS_COST_TIMES * took);
  if (asked !== generation || isActing) return REFRESH_MS;
  if (answer?.response.status === 401) location.reload();
  else if (!answer?.response.ok) failure = answer?.cause ?? "The node does not answer.";
  else if (!isThisPage(answer.response)) location.replace(answer.response.url);
  else show(answer.page, rest + took);
  sayIfStale();
  return failure ? REFRESH_MS : rest;
}

async function keepRefreshing() {
  for (let rest = REFRESH_MS; isLive(); rest = await refresh()) {
    const woken = new Promise((resolve) => (wakeUp = () => resolve(null)));
    await Promise.race([woken, sleep(document.hidden ? Math.max(rest, REFRESH_WHILE_HIDDEN_MS) : rest)]);
  }
}

/** It runs on its own timer, since a node that hangs fails no request for a long time. */
function sayIfStale() {
  const isStale = isLive() && (failure !== "" || (Date.now() > staleAt && !document.hidden));
  const age = `${Math.round((Date.now() - shownAt) / 1000)} s`;
  const text = isStale ? `This page is out of date. ${failure ? `It cannot refresh. ${failure}` : "Its node is slow to answer."}` : "";
  // The age is no part of the text, or a screen reader would say it all again each second.
  byId("stale").dataset.age = `Last updated ${age} ago.`;
  if (byId("stale").textContent !== text) byId("stale").textContent = text;
  document.body.classList.toggle("stale", isStale);
  document.title = document.title.replace(/^(Out of date: )?/, isStale ? "Out of date: " : "");
}

/** @param {HTMLFormElement} form */
async function act(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  const [answer] = await Promise.all([
    request(form.action, { method: "POST", body: new URLSearchParams(fields) }),
    sleep(DOUBLE_CLICK_MS),
  ]);
  if (!answer) return refuse("No answer came, so it may or may not have been done. Sending it again is safe.");
  const { response, page, cause } = answer;
  // While its fate is in doubt a form keeps its ticket, so that sending it again is safe.
  if (response.status < 500) renewTicket(form);
  if (response.status === 401) {
    location.reload();
  } else if (!response.ok && !response.redirected) {
    refuse(cause ?? response.statusText);
  } else if (response.ok && isThisPage(response)) {
    form.reset();
    show(page, REFRESH_MS);
  } else {
    // A question is not gone back to, since its answer has been given.
    location[isLive() ? "assign" : "replace"](response.url);
    await sleep(GIVE_UP_MS);
  }
}

/** @param {HTMLFormElement} form */
function renewTicket(form) {
  form.querySelector("[name=ticket]")?.setAttribute("value", crypto.getRandomValues(new Uint32Array(2)).join(""));
}

/** @param {string} why */
function refuse(why) {
  const close = Object.assign(document.createElement("button"), { textContent: "Close" });
  close.addEventListener("click", () => byId("refusal").replaceChildren());
  byId("refusal").replaceChildren(Object.assign(document.createElement("span"), { textContent: why }), close);
}

/** @param {boolean} value */
function setActing(value) {
  isActing = value;
  generation += 1;
  for (const button of document.querySelectorAll("[data-action] button")) button.ariaDisabled = value ? "true" : null;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.hasAttribute("data-action"))) return;
  event.preventDefault();
  if (isActing) return;
  byId("refusal").replaceChildren();
  setActing(true);
  act(form).finally(() => setActing(false));
});

// The second half of a double click, or a key that is held down, may arrive on the next page.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target instanceof Element && event.target.closest("[data-action] button")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  isUsingKeys = true;
  if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
  if (event.key === "Escape") byId("refusal").replaceChildren();
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});

// The arrow keys change a list's value at each step, so only a choice by pointer applies the filter at once.
document.addEventListener("pointerdown", () => (isUsingKeys = false));
document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && !isUsingKeys) target.form?.requestSubmit();
});

document.addEventListener("visibilitychange", () => wakeUp());
// The browser may bring a page back as it was left, in the middle of an action.
addEventListener("pageshow", (event) => event.persisted && location.reload());
followOutput([]);
setInterval(sayIfStale, 1000);
keepRefreshing();
