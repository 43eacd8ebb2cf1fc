// The chosen pod or card. Of a pod it says what `slicewise explain` says.
import { element, table, text } from "./dom.js";
import { cardLink, cardName, cordonWords, counted, dotted, figure, mib, number, podLink, standing } from "./words.js";

export function details({ store, place, answer }) {
  if (!place.pod && !place.card) return [];
  const close = element("button", { id: "close", "data-key": "close", "aria-label": "Close the details" }, "×");
  return [close, place.pod ? podDetails(store, place.pod, answer) : cardDetails(store, place)];
}

// `answer` is undefined until the server has given it, and null for a pod that does not exist.
function podDetails(store, name, answer) {
  const title = text("h2", name);
  if (!answer) return [title, text("p.faint", answer === null ? "There is no such pod, or it has ended." : "Looking…")];
  const pod = store.find("pods", name);
  const cards = (pod?.devices ?? []).map((device) => store.cardOf(pod, device)).filter(Boolean);
  return [
    title,
    text("p", `It ${answer.summary}`),
    text("ul", answer.details.map((line) => text("li", line))),
    answer.notes.map((line) => text("p", line)),
    answer.change && text("p.change", `The smallest change: ${answer.change}.`),
    cards.map((card) => text("p", "On ", cardLink(store.find("nodes", pod.node), card))),
    answer.in_the_way.length > 0 && text("p", "In its way: ", dotted(answer.in_the_way.map(podLink))),
  ];
}

function cardDetails(store, place) {
  const node = store.find("nodes", place.node);
  const card = node?.devices.find((each) => each.id === place.card);
  if (!card) return [text("h2", place.card), text("p.faint", `Node ${place.node} has no such card.`)];
  const isForeign = card.mode === "foreign";
  const where = Object.entries(card.topology).map((pair) => figure(pair.join(" ")));
  const holders = card.holders.map((each) => [podLink(each.pod), figure(each.memory_mib ? number(each.memory_mib) : "all"), figure(String(each.cores))]);
  return [
    text("h2", `${node.name}, ${cardName(card)}: ${standing(node, card)}`),
    text("p.faint", dotted(card.model, !isForeign && [card.id, card.mode, ...where])),
    isForeign && text("p", "Another plugin serves this node. Which pod has which of its cards is not known."),
    card.memory_mib > 0 && text("p", figures(card)),
    [...node.problems, card.fault, card.cordoned && cordonWords(card)].map((line) => line && text("p.bad", line)),
    card.slices.map((each) => text("p.faint", `Slice ${each.profile}: ${each.state} `, each.pod && podLink(each.pod))),
    (card.held_for ?? []).map((each) => text("p", "Holds ", each.memory_mib ? mib(each.memory_mib) : "room", " for ", podLink(each.pod), ", which waits")),
    table(["Pod", "MiB", "Cores"], holders) ?? text("p.faint", "No pod holds it."),
  ];
}

function figures(card) {
  const use = card.used_memory_mib !== null && figure(`${number(card.used_memory_mib)} MiB in use`);
  const memory = figure(`${number(card.free_memory_mib)} of ${number(card.memory_mib)} MiB free`);
  return dotted(memory, figure(`${counted(card.free_cores, "core")} free`), use);
}
