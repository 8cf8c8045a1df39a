// Changes a live tree into a fresh one, touching only what differs, so that an update keeps the
// focus, the selection, the scroll positions and whatever is being typed.

/**
 * @param {Element} live
 * @param {ParentNode} fresh Its children may be moved into `live`.
 */
export function morph(live, fresh) {
  const ids = new Set([...fresh.children].map((child) => child.id));
  /** @type {Map<string, Element>} */
  const named = new Map();
  for (const child of [...live.children].filter((child) => child.id)) {
    if (ids.has(child.id)) named.set(child.id, child);
    else child.remove();
  }
  let next = live.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const id = idOf(wanted);
    const old = id ? named.get(id) : next;
    const fits = old && old.nodeName === wanted.nodeName && idOf(old) === id;
    const node = fits ? update(old, wanted) : wanted;
    if (node === next) next = next.nextSibling;
    else live.insertBefore(node, next);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

/**
 * @param {ChildNode} node
 * @returns {string}
 */
function idOf(node) {
  return node instanceof Element ? node.id : "";
}

/**
 * @param {ChildNode} old
 * @param {ChildNode} wanted
 * @returns {ChildNode} `old`
 */
function update(old, wanted) {
  if (old.isEqualNode(wanted)) return old;
  if (!(old instanceof Element && wanted instanceof Element)) {
    old.nodeValue = wanted.nodeValue;
    return old;
  }
  if (old instanceof HTMLInputElement) old.value = wanted.getAttribute("value") ?? "";
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // A log's content is not the page's.
  if (!old.hasAttribute("data-log")) morph(old, wanted);
  return old;
}
