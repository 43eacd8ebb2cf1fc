// What is broken, or in somebody's way: nodes, cards, full quotas, and the causes of waits.
import { element, link, text } from "./dom.js";
import { cardLink, cordonWords, counted, dotted, figure, number, podLink } from "./words.js";

const MOST_SHOWN = 200;
const MOST_NAMED = 3;

// Each has the words that a search looks in, and a function that makes its lines.
export function findProblems(store) {
  return [...store.all("nodes").flatMap(ofNode), ...store.all("namespaces").flatMap(fullQuotas), ...waits(store)];
}

export function problemsView({ store, isWanted }) {
  const problems = findProblems(store).filter((problem) => isWanted(...problem.words));
  return [
    problems.slice(0, MOST_SHOWN).map((problem) => element("article.box", { "data-key": problem.key }, problem.lines())),
    problems.length > MOST_SHOWN && text("p", `And ${number(problems.length - MOST_SHOWN)} more: search to narrow them.`),
    !problems.length && text("p", "None."),
    text("p.faint", text("code", "slicewise doctor"), " also checks the installation, and names each cure."),
  ];
}

function ofNode(node) {
  const problems = [];
  if (node.problems.length) {
    const title = [link("a", { view: "cards", q: node.name }, {}, node.name), " takes no new pods"];
    const lines = () => [text("h3", title), node.problems.map((problem) => text("p.bad", problem))];
    problems.push({ key: `node ${node.name}`, words: [node.name, ...node.problems], lines });
  }
  for (const card of node.devices.filter((each) => each.fault || each.cordoned)) {
    const lines = () => [
      text("h3", cardLink(node, card), card.fault ? " has failed" : " is cordoned"),
      text("p.bad", card.fault || cordonWords(card)),
      card.pods.length > 0 && text("p", "Held by ", somePods(card.pods)),
    ];
    problems.push({ key: `card ${node.name} ${card.id}`, words: [node.name, card.id, card.model, ...card.pods], lines });
  }
  return problems;
}

function fullQuotas({ name, quotas }) {
  const full = (quotas ?? []).filter((quota) => quota.limit && quota.used >= quota.limit);
  return full.map((quota) => ({
    key: `quota ${name} ${quota.name} ${quota.resource}`,
    words: [name, quota.name],
    lines: () => [
      text("h3", `Quota ${name}/${quota.name} is used up`),
      text("p", `${quota.resource} `, figure(`${number(quota.used)} / ${number(quota.limit)}`)),
    ],
  }));
}

function waits(store) {
  const byCause = Map.groupBy(store.all("pods").filter((pod) => pod.cause), (pod) => pod.cause);
  return [...byCause].map(([cause, pods]) => {
    const names = pods.map((pod) => pod.pod);
    const title = `${counted(pods.length, "pod")} ${pods.length === 1 ? "waits" : "wait"}`;
    const lines = () => [text("h3", title), text("p", cause), text("p", somePods(names))];
    return { key: `wait ${names[0]}`, words: [cause, ...names], lines };
  });
}

function somePods(names) {
  const more = names.length - MOST_NAMED;
  return dotted(names.slice(0, MOST_NAMED).map(podLink), more > 0 && figure(`and ${number(more)} more`));
}
