// Keeping the keyboard's place. If the focused element goes, the nearest part around it stands in,
// until the element is back or the person moves on.

/**
 * What was last focused, and all around it: in the page, and in the open dialog.
 * @type {Record<string, HTMLElement[]>}
 */
const trails = { page: [], dialog: [] };
/** @type {HTMLElement | null} */
let standIn = null;

const layer = () => (document.querySelector("dialog[open]") ? "dialog" : "page");

/** @param {Element | null} element */
const canHoldFocus = (element) =>
  element?.isConnected && !element.matches("body, :disabled") && element.checkVisibility();

/**
 * Focus an element that may be no control.
 * @param {HTMLElement} element
 */
export function focusOn(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

function restore() {
  const { activeElement } = document;
  if (activeElement !== standIn && canHoldFocus(activeElement)) return;
  // A redraw may have made the same part anew.
  const parts = trails[layer()].map((each) => document.getElementById(each.id) ?? each);
  const nearest = parts.find(canHoldFocus);
  if (!nearest || nearest === activeElement) return;
  standIn = nearest === parts[0] ? null : nearest;
  focusOn(nearest);
}

document.addEventListener("focusin", (event) => {
  if (event.target === standIn) return;
  standIn = null;
  const parts = event.composedPath().filter((each) => each instanceof HTMLElement);
  trails[layer()] = parts.slice(0, parts.indexOf(document.body));
});
// A click on plain text takes the focus away on purpose.
document.addEventListener("pointerdown", ({ target }) => {
  if (!(target instanceof Node && trails[layer()][0]?.contains(target))) trails[layer()] = [];
});
new MutationObserver(restore).observe(document.body, {
  subtree: true,
  childList: true,
  attributeFilter: ["class", "disabled", "hidden", "open"],
});
