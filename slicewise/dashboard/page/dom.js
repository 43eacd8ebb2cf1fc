// Making elements, and changing those on the page without replacing them, so that focus and selected text stay.

// Every name from the cluster goes in through here, and so only ever as text. `tag` may end in .classes.
export function element(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  if (classes.length) made.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "style") made.style.cssText = value; // The page's policy forbids the attribute.
    else if (value !== false) made.setAttribute(key, value);
  }
  made.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return made;
}

export const text = (tag, ...children) => element(tag, {}, ...children);

// A click changes only these parts of the address. Opened anew, the link shows the same thing.
export function link(tag, parts, attributes, ...children) {
  return element(tag, { href: `#${new URLSearchParams(parts)}`, ...attributes }, ...children);
}

export function table(headings, rows) {
  const row = (tag, cells) => text("tr", cells.map((cell) => text(tag, cell)));
  return rows.length ? text("table", row("th", headings), rows.map((cells) => row("td", cells))) : null;
}

// Children are matched by their `data-key`, or else by their order.
export function setChildren(parent, children) {
  const keyed = new Map();
  const plain = [];
  for (const child of parent.childNodes) child.dataset?.key ? keyed.set(child.dataset.key, child) : plain.push(child);
  const wanted = children.flat(Infinity).filter(Boolean).map((child) => {
    const old = child.dataset?.key ? keyed.get(child.dataset.key) : plain.shift();
    return old ? updated(old, child) : child;
  });
  const kept = new Set(wanted);
  for (const child of [...parent.childNodes]) if (!kept.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

// For one of thousands: `make` is called only if one of `inputs` is not what the element was last made from.
export function lazily(key, inputs, make) {
  const old = document.getElementById(key);
  const isSame = old?.inputs.every((input, place) => input === inputs[place]);
  const made = isSame ? document.createElement(old.nodeName) : make();
  Object.assign(made, { id: key, inputs, isPlaceholder: isSame }).dataset.key = key;
  return made;
}

function updated(old, made) {
  if (made.isPlaceholder) return old;
  if (old.nodeName !== made.nodeName) return made;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== made.data) old.data = made.data;
    return old;
  }
  for (const { name } of [...old.attributes]) if (!made.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of made.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (name !== "tabindex" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.inputs = made.inputs;
  setChildren(old, [...made.childNodes]);
  return old;
}
