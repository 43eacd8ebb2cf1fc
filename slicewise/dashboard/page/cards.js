// The map: a box for each node, and in it a bar for each card.
import { element, lazily, link, text } from "./dom.js";
import { cardName, counted, dotted, figure, isNic, mib, standing, takenPart } from "./words.js";

export function cardsView({ store, place, isWanted }) {
  const boxes = [];
  for (const node of store.all("nodes")) {
    const matches = node.devices.map((card) => isWanted(node.name, card.model, card.id, ...card.pods));
    if (!isWanted(node.name) && !matches.includes(true)) continue;
    const chosen = node.devices.map((card) => isChosen(node, card, place));
    boxes.push(lazily(`node:${node.name}`, [node, matches.join(), chosen.join()], () => nodeBox(node, matches, chosen)));
  }
  const key = (name, words) => figure([text(`i.${name}`), words]);
  return [
    text("p.legend", key("used", "used"), key("booked", "booked"), key("free", "free"), key("down", "takes no pods")),
    element("div", { id: "nodes", "data-key": "nodes", "data-arrows": "" }, boxes),
    !boxes.length && text("p.faint", store.all("nodes").length ? "No card matches." : "No node with cards is known."),
  ];
}

function isChosen(node, card, place) {
  return place.pod ? card.pods.includes(place.pod) : place.node === node.name && place.card === card.id;
}

function nodeBox(node, matches, chosen) {
  const models = new Set(node.devices.filter((card) => !isNic(card)).map((card) => card.model));
  const slices = (node.foreign_slices ?? []).map((each) => [`${each.resource}: `, figure(`${each.free} / ${each.count} free`)]);
  return element(
    "article.node",
    { "data-row": "" },
    text("h3", node.name),
    text("p.faint", dotted([...models])),
    text("div.bars", node.devices.map((card, row) => bar(node, card, matches[row], chosen[row]))),
    slices.map((line) => text("p.faint", line)),
    node.schedulable && text("p.faint", room(node)),
    node.problems.map((problem) => text("p.bad", problem)),
  );
}

function room({ largest, foreign, foreign_slices: slices }) {
  if (foreign) return ["Another plugin's: whole cards only, ", figure(counted(largest.idle_cards, "idle card"))];
  if (!largest.memory_mib) return slices ? "Another plugin's slices" : "Nothing more fits";
  return ["Fits up to ", largest.profile ? figure(largest.profile) : mib(largest.memory_mib)];
}

function bar(node, card, isMatch, isChosen) {
  const isDown = card.fault || card.cordoned || !node.schedulable;
  const usedPart = card.memory_mib ? (card.used_memory_mib ?? 0) / card.memory_mib : 0;
  const label = `${node.name}, ${cardName(card)}, ${card.model}: ${standing(node, card)}`;
  const attributes = {
    style: `--booked-part: ${100 * takenPart(card)}%; --used-part: ${100 * usedPart}%`,
    title: label,
    tabindex: -1,
    "aria-label": label,
    "aria-current": isChosen,
    "data-key": card.id,
  };
  const tag = ["a.card", isNic(card) && "nic", isDown && "down", !isMatch && "dim"].filter(Boolean).join(".");
  return link(tag, { node: node.name, card: card.id }, attributes, isNic(card) && "NIC");
}
