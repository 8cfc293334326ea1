// Keeps a page current by swapping its <main> for a fresh one.

const REFRESH_MS = 2000;

/** Whether a swap would take something from the reader: a selection, the focus, or a filter not yet sent. */
function isInUse() {
  const hasSelection = document.getSelection()?.isCollapsed === false;
  return hasSelection || document.querySelector("main :focus-visible, main :active, main select:focus, main [data-edited]") !== null;
}

/**
 * @param {Element} current
 * @param {Element} fresh
 */
function swap(current, fresh) {
  const scrollers = [...current.querySelectorAll("pre, .scroll")].map((box, index) => ({
    selector: box.id ? `#${box.id}` : null,
    index,
    top: box.scrollTop,
    left: box.scrollLeft,
    isAtEnd: box.matches(".output") && box.scrollTop + box.clientHeight >= box.scrollHeight - 4,
  }));
  current.replaceWith(fresh);
  const boxes = fresh.querySelectorAll("pre, .scroll");
  for (const { selector, index, top, left, isAtEnd } of scrollers) {
    const box = selector ? fresh.querySelector(selector) : boxes[index];
    box?.scrollTo(left, isAtEnd ? box.scrollHeight : top);
  }
}

async function refresh() {
  const current = document.querySelector("main[data-live]");
  if (!current || document.hidden || isInUse()) return;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) }).catch(() => null);
  if (response?.status === 401) return location.reload();
  const html = response?.ok ? await response.text() : "";
  const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main[data-live]");
  document.getElementById("stale")?.toggleAttribute("hidden", fresh !== null);
  if (fresh && !isInUse() && fresh.innerHTML !== current.innerHTML) swap(current, fresh);
}

function refreshLater() {
  setTimeout(() => refresh().finally(refreshLater), REFRESH_MS);
}

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLSelectElement) target.form?.requestSubmit();
  else if (target instanceof Element) target.toggleAttribute("data-edited", true);
});
document.querySelectorAll("pre.output").forEach((output) => output.scrollTo(0, output.scrollHeight));
refreshLater();
