// Sends a page's forms without leaving it, and keeps a second click from being a second action.
import { byId, GIVE_UP_MS, isLive, isThisPage, request, show } from "./refresh.js";

/** A second click in the same place is ignored for this long. It may meet another button there, or another page. */
const REST_MS = 1200;
const SAME_PLACE_PX = 8;

/**
 * @typedef {object} Click
 * @property {number} at
 * @property {number} x
 * @property {number} y
 * @property {boolean} isByKey
 */

/** @type {Click | null} The last click. */
let clicked = null;
/** @type {Click | null} The click from which the buttons are resting. */
let resting = null;
let isActing = false;
let isUsingKeys = false;

const mayAct = () => !isActing && !(resting && Date.now() < resting.at + REST_MS);

function markButtons() {
  for (const button of document.querySelectorAll("[data-action] button")) button.ariaDisabled = mayAct() ? null : "true";
}

/** @param {Click | null} click */
function restFrom(click) {
  resting = click;
  markButtons();
  if (click) setTimeout(markButtons, click.at + REST_MS + 20 - Date.now());
}

/** @param {HTMLFormElement} form */
async function act(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  const answer = await request(form.action, { method: "POST", body: new URLSearchParams(fields) });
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
    show(page);
  } else {
    // A question is not gone back to, since its answer has been given.
    location[isLive() ? "assign" : "replace"](response.url);
    // The buttons stay off until the next page has come.
    await new Promise((resolve) => setTimeout(resolve, GIVE_UP_MS));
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

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.hasAttribute("data-action"))) return;
  event.preventDefault();
  if (!mayAct()) return;
  byId("refusal").replaceChildren();
  isActing = true;
  restFrom(clicked);
  act(form).finally(() => {
    isActing = false;
    markButtons();
  });
});

document.addEventListener("click", ({ target, clientX: x, clientY: y, detail }) => {
  if (!(target instanceof Element)) return;
  clicked = { at: Date.now(), x, y, isByKey: detail === 0 };
  // Such a link may lead to a question, whose button may be in the same place.
  if (target.closest("a.button:not([href^='#'])")) restFrom(clicked);
});

/** @param {PointerEvent} event */
function notePointer({ clientX, clientY }) {
  isUsingKeys = false;
  if (resting && Math.hypot(clientX - resting.x, clientY - resting.y) > SAME_PLACE_PX) restFrom(null);
}
document.addEventListener("pointermove", notePointer);
document.addEventListener("pointerdown", notePointer);
document.addEventListener("focusin", () => (isUsingKeys || resting?.isByKey) && restFrom(null));

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  isUsingKeys = true;
  if (event.repeat && event.target instanceof HTMLButtonElement && event.key === "Enter") event.preventDefault();
  if (event.key === "Escape") byId("refusal").replaceChildren();
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});

// The arrow keys change a list's value at each step, so only a choice by pointer applies the filter at once.
document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && !isUsingKeys) target.form?.requestSubmit();
});

// This comes last, since a browser may forbid storage.
addEventListener("pagehide", () => sessionStorage.setItem("cronce-resting", JSON.stringify(resting)));
restFrom(JSON.parse(sessionStorage.getItem("cronce-resting") ?? "null"));
