// The cluster as the page knows it. After the first answer, the server sends only what has changed.
import { duration } from "./words.js";

const SILENT_MS = 9000;
const PATIENCE_MS = 30000;

export async function get(route, query) {
  const answer = await fetch(`${route}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  return answer.json();
}

export class Store {
  note = "";
  version = "";
  #lists = new Map();
  #sorted = new Map();
  #problem = "";
  #heardAt = Date.now();
  #currentAt = null;

  // Returns whether anything has changed.
  async refresh() {
    let answer;
    try {
      answer = await get("changes", { since: this.version });
    } catch {
      this.#problem = "slicewise dashboard does not answer";
      return false;
    }
    this.#heardAt = Date.now();
    this.#currentAt = this.#heardAt - 1000 * answer.behind_s;
    this.#problem = answer.problem;
    if (answer.version === this.version) return false;
    this.#apply(answer);
    return true;
  }

  // Why what is shown may be old, and how old; or nothing.
  get staleness() {
    const isSilent = this.#currentAt !== null && Date.now() - this.#heardAt > SILENT_MS;
    const problem = isSilent ? "slicewise dashboard does not answer" : this.#problem;
    if (!problem || this.#currentAt === null) return problem;
    return `Out of date, by up to ${duration((Date.now() - this.#currentAt) / 1000)}: ${problem}`;
  }

  find(list, name) {
    return this.#lists.get(list)?.get(name);
  }

  // By name.
  all(list) {
    if (!this.#sorted.has(list)) {
      const names = [...(this.#lists.get(list)?.keys() ?? [])].sort();
      this.#sorted.set(list, names.map((name) => this.find(list, name)));
    }
    return this.#sorted.get(list);
  }

  // The node's entry for one of a pod's devices.
  cardOf(pod, device) {
    return this.find("nodes", pod.node)?.devices.find((card) => card.id === device.id);
  }

  #apply({ version, whole, lists, note }) {
    if (whole) this.#lists.clear();
    for (const [list, items] of Object.entries(lists)) {
      if (!this.#lists.has(list)) this.#lists.set(list, new Map());
      const known = this.#lists.get(list);
      for (const [name, item] of Object.entries(items)) item ? known.set(name, item) : known.delete(name);
    }
    this.#sorted.clear();
    Object.assign(this, { version, note });
  }
}
