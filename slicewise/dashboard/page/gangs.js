// The gangs, with those that wait first.
import { link, table, text } from "./dom.js";
import { figure, number } from "./words.js";

const MOST_SHOWN = 300;
const NAMED_NODES = 3;

export function gangsView({ store, isWanted }) {
  const gangs = store.all("gangs").filter((gang) => isWanted(gang.name, gang.state, ...gang.nodes));
  const inOrder = [...gangs.filter((gang) => gang.state !== "running"), ...gangs.filter((gang) => gang.state === "running")];
  return [
    text("h2", "Gangs"),
    table(["Gang", "State", "Bound", "Where or why"], inOrder.slice(0, MOST_SHOWN).map(row)) ?? text("p.faint", "None."),
    gangs.length > MOST_SHOWN && text("p.faint", `${number(gangs.length - MOST_SHOWN)} more. Search to see them.`),
  ];
}

function row(gang) {
  const more = gang.nodes.length - NAMED_NODES;
  const where = gang.nodes.slice(0, NAMED_NODES).join(", ") + (more > 0 ? ` and ${number(more)} more` : "");
  return [
    link("a", { pod: gang.pod }, {}, gang.name),
    figure(gang.state),
    figure(`${number(gang.bound)} / ${gang.size ? number(gang.size) : "?"}`),
    gang.cause || where,
  ];
}
