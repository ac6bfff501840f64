// Keeps the parts marked data-live current, and marks the page as out of date whenever it cannot.
"use strict";

// answerLimit is longer than the server gives a page. A page counts as out of date after staleAfter, which allows for the
// pause between two refreshes and for the seconds that a status can take.
const answerLimit = 60_000;
const staleAfter = 15_000;

let refreshedAt = Date.now();
let failed = false;
let leaving = false;

// patch changes only what differs. A selection or the keyboard's focus therefore survives wherever the content stays the
// same, and never keeps old content on the screen.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
    old.replaceWith(fresh);
  } else if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.isEqualNode(fresh)) {
    if (old.open) fresh.open = true;
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    const olds = [...old.childNodes];
    const news = [...fresh.childNodes];
    news.forEach((child, i) => (olds[i] ? patch(olds[i], child) : old.append(child)));
    olds.slice(news.length).forEach((child) => child.remove());
  }
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(answerLimit) });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    // The address now shows another kind of page, as when a parked event has been published. A reload
    // would cancel a click that is still waiting for its answer.
    if (!fresh) return leaving || location.reload();
    patch(part, fresh);
  }
  if (!focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
  refreshedAt = Date.now();
}

function markAge() {
  const stale = document.querySelector("[data-live]") !== null && (failed || Date.now() - refreshedAt > staleAfter);
  document.getElementById("stale").hidden = !stale;
}

async function follow() {
  while (document.querySelector("[data-live]")) {
    const pause = document.querySelector("[data-soon]") ? 1000 : 5000;
    await new Promise((resume) => setTimeout(resume, pause));
    if (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    failed = await refresh().then(() => false, () => true);
    markAge();
  }
}

// A page that the browser kept for its Back button shows the past, and may still have boxes ticked.
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("beforeunload", () => (leaving = true));
document.addEventListener("visibilitychange", markAge);
setInterval(markAge, 1000);
follow();
