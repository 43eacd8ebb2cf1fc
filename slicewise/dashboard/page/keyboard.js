// A list of thousands is one stop for Tab. The arrow keys move within it: up and down by `data-row`.

const ITEM = "a[tabindex]";

export function keepTabStops() {
  for (const list of document.querySelectorAll("[data-arrows]")) {
    if (!list.querySelector('a[tabindex="0"]')) list.querySelector(ITEM)?.setAttribute("tabindex", 0);
  }
}

export function followFocus({ target }) {
  const list = target.closest("[data-arrows]");
  if (!list || !target.matches(ITEM)) return;
  list.querySelector('a[tabindex="0"]')?.setAttribute("tabindex", -1);
  target.setAttribute("tabindex", 0);
}

export function moveByArrows(event) {
  const list = event.target.closest("[data-arrows]");
  if (!list || event.altKey || event.ctrlKey || event.metaKey) return;
  const items = [...list.querySelectorAll(ITEM)];
  const place = items.indexOf(event.target);
  const isInAnotherRow = (item) => item.closest("[data-row]") !== event.target.closest("[data-row]");
  const next = {
    ArrowRight: items[place + 1],
    ArrowLeft: items[place - 1],
    ArrowDown: items.slice(place).find(isInAnotherRow),
    ArrowUp: items.slice(0, place).findLast(isInAnotherRow),
    Home: items[0],
    End: items.at(-1),
  }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
}
