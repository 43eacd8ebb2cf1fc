// The page. Its address holds the view, the search and what is chosen, so that a link shows the same to anybody.
import { cardsView } from "./cards.js";
import { details } from "./details.js";
import { link, setChildren, text } from "./dom.js";
import { gangsView } from "./gangs.js";
import { followFocus, keepTabStops, moveByArrows } from "./keyboard.js";
import { namespacesView } from "./namespaces.js";
import { podList } from "./pods.js";
import { findProblems, problemsView } from "./problems.js";
import { queuesView } from "./queues.js";
import { Store, get } from "./store.js";
import { usageView, winnable } from "./usage.js";
import { counted, dotted, figure, isNic, number, sum } from "./words.js";

const POLL_MS = 2000;
const REDRAW_MS = 30000; // For the pods' ages.
const PODS_AT_A_TIME = 100;

// A new view is a line here, and a list in state.py.
const VIEWS = [
  { name: "cards", title: () => "Cards", draw: cardsView },
  { name: "pods", title: () => "Pods", draw: cardsView }, // Only a narrow window has it, and shows the list alone.
  { name: "problems", title: (store) => `Problems (${number(findProblems(store).length)})`, draw: problemsView },
  { name: "gangs", title: () => "Gangs", draw: gangsView },
  { name: "queues", title: () => "Queues", draw: queuesView },
  { name: "namespaces", title: () => "Namespaces", draw: namespacesView },
  { name: "usage", title: () => "Usage", draw: usageView },
];

const byId = (id) => document.getElementById(id);
const partsOf = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));

class Page {
  store = new Store();
  place = {};
  answer = undefined;
  mostShown = PODS_AT_A_TIME;
  #opener = null;

  start() {
    addEventListener("hashchange", () => this.#readAddress());
    addEventListener("click", (event) => this.#clicked(event));
    addEventListener("keydown", (event) => this.#pressed(event));
    addEventListener("focusin", followFocus);
    byId("search").oninput = ({ target }) => this.#go({ q: target.value }, "replaceState");
    setInterval(() => this.#drawStaleness(), 1000);
    setInterval(() => this.#draw(), REDRAW_MS);
    this.#readAddress();
    this.#poll();
  }

  isWanted = (...words) => {
    const terms = (this.place.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const all = terms.length ? words.join(" ").toLowerCase() : "";
    return terms.every((term) => all.includes(term));
  };

  async #poll() {
    try {
      const isFirst = !this.store.version;
      if (await this.store.refresh()) {
        this.#draw();
        if (isFirst) byId("nodes")?.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "center" });
      }
      this.#drawStaleness();
      await this.#askAboutPod();
    } finally {
      setTimeout(() => this.#poll(), POLL_MS);
    }
  }

  async #askAboutPod() {
    const name = this.place.pod;
    if (!name) return;
    const answer = await get("pod", { name }).catch(() => this.answer); // The last reasons stay.
    if (name !== this.place.pod) return;
    this.answer = answer;
    this.#drawDetails();
  }

  #readAddress() {
    const before = this.place;
    this.place = partsOf(location.hash);
    if (this.place.q !== before.q) this.mostShown = PODS_AT_A_TIME;
    if (byId("search").value !== (this.place.q ?? "")) byId("search").value = this.place.q ?? "";
    if (this.place.pod !== before.pod) {
      this.answer = undefined;
      this.#askAboutPod();
    }
    this.#draw();
  }

  #go(parts, how = "pushState") {
    const isAChoice = "pod" in parts || "card" in parts;
    const place = { ...this.place, ...(isAChoice && { pod: "", node: "", card: "" }), ...parts };
    history[how](null, "", `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`);
    this.#readAddress();
  }

  #clicked(event) {
    const target = event.target.closest("a, button");
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (target.id === "close") return this.#close();
    if (target.id === "more") {
      this.mostShown += PODS_AT_A_TIME;
      return this.#draw();
    }
    const isInDetails = byId("detail").contains(target);
    if (!isInDetails) this.#opener = target;
    this.#go(partsOf(target.hash));
    if (isInDetails) byId("close").focus();
    else target.scrollIntoView({ block: "nearest" }); // The details may have come to cover it.
  }

  #pressed(event) {
    const isTyping = event.target === byId("search");
    if (event.key === "Escape" && !isTyping) this.#close();
    else if (event.key === "/" && !isTyping) {
      event.preventDefault();
      byId("search").select();
    } else moveByArrows(event);
  }

  #close() {
    const hadFocus = byId("detail").contains(document.activeElement);
    this.#go({ pod: "" });
    if (hadFocus) (this.#opener?.isConnected ? this.#opener : byId("search")).focus();
  }

  #draw() {
    if (!this.store.version) return;
    const focused = document.activeElement;
    const view = VIEWS.find(({ name }) => name === this.place.view) ?? VIEWS[0];
    const tab = ({ name, title }) => link(`a.${name}`, { view: name }, { "aria-current": name === view.name && "page" }, title(this.store));
    Object.assign(document.body.dataset, { view: view.name, searching: Boolean(this.place.q) });
    setChildren(byId("summary"), [summary(this.store)]);
    setChildren(byId("winnable"), [winnable(this.store)]);
    setChildren(byId("views"), VIEWS.map(tab));
    setChildren(byId("view"), view.draw(this));
    setChildren(byId("pods"), podList(this));
    showText(byId("note"), this.store.note);
    this.#drawDetails();
    keepTabStops();
    if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true }); // It was moved.
  }

  #drawDetails() {
    const parts = details(this);
    byId("detail").hidden = !parts.length;
    setChildren(byId("detail"), parts);
  }

  #drawStaleness() {
    showText(byId("problem"), this.store.staleness);
  }
}

function showText(paragraph, words) {
  paragraph.hidden = !words;
  if (paragraph.textContent !== words) paragraph.textContent = words;
}

function summary(store) {
  const devices = store.all("nodes").flatMap((node) => node.devices);
  const cards = devices.filter((device) => !isNic(device));
  const booked = Math.round((100 * sum(cards, "booked_memory_mib")) / (sum(cards, "memory_mib") || 1));
  const nics = devices.length > cards.length && counted(devices.length - cards.length, "NIC");
  const parts = [counted(store.all("nodes").length, "node"), counted(cards.length, "card"), nics, `${booked}% of memory booked`];
  return devices.length > 0 && text("span", dotted(parts.filter(Boolean).map(figure)));
}

new Page().start();
