// Updating the screen in place to match the server's HTML.

import { $$ } from "./page.js";

/** What the person has set, and the server can't know. */
const THEIRS = ["open", "selected", "style", "aria-busy"];

/**
 * Selection, ticks, scroll and open folds survive. An element with an id stays the same one,
 * wherever in the region it moves. One that is `data-fixed` is left as it is.
 * @param {HTMLElement} region
 * @param {HTMLElement} fresh
 */
export function morphRegion(region, fresh) {
  const selection = getSelection();
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = selection;
  morph(region, fresh, new Map($$("[id]", region).map((each) => [each.id, each])));
  const hasMoved = selection.anchorNode !== anchorNode || selection.focusNode !== focusNode;
  if (
    !isCollapsed &&
    hasMoved &&
    holds(anchorNode, anchorOffset) &&
    holds(focusNode, focusOffset)
  ) {
    selection.setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
  }
}

/**
 * @param {Node} node
 * @param {number} offset
 */
function holds(node, offset) {
  return node.isConnected && offset <= (node instanceof Text ? node : node.childNodes).length;
}

/**
 * @param {Node} old
 * @param {Node} fresh
 * @param {Map<string, Element>} byId
 */
function morph(old, fresh, byId) {
  if (old instanceof CharacterData) {
    const text = fresh.nodeValue;
    if (text.startsWith(old.data)) old.appendData(text.slice(old.length));
    else old.data = text;
  } else if (
    old instanceof Element &&
    fresh instanceof Element &&
    !old.hasAttribute("data-fixed")
  ) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (THEIRS.includes(name) || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    morphChildren(old, fresh, byId);
  }
}

/** @param {Node} node */
const idOf = (node) => (node instanceof Element ? node.id : "");

/**
 * @param {Element} old
 * @param {Element} fresh
 * @param {Map<string, Element>} byId
 */
function morphChildren(old, fresh, byId) {
  const spare = Map.groupBy(old.childNodes, (node) => idOf(node) || node.nodeName);
  const wanted = [...fresh.childNodes].map((child) => {
    const twin = idOf(child) ? byId.get(idOf(child)) : spare.get(child.nodeName)?.shift();
    if (twin?.isEqualNode(child)) return twin;
    // A new element starts empty, as some of its children may be on screen already.
    const node = twin ?? child.cloneNode(child instanceof Element && child.matches("[data-fixed]"));
    morph(node, child, byId);
    return node;
  });
  arrange(old, wanted);
}

/**
 * Make these the children of `old`, moving no more of them than it must.
 * @param {Element} old
 * @param {Node[]} wanted
 */
export function arrange(old, wanted) {
  const staying = new Set(wanted);
  for (const node of Array.from(old.childNodes)) if (!staying.has(node)) node.remove();
  // Moving an element would reset its scroll, so text makes way for it instead.
  let next = old.firstChild;
  for (const node of wanted) {
    while (next instanceof Text && next !== node && node.parentNode === old) {
      const text = next;
      next = text.nextSibling;
      text.remove();
    }
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}
