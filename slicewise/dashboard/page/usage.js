// What could be won back, and allocation and use by day. Amounts are in cards.
import { element, link, table, text } from "./dom.js";
import { dotted, duration, figure, mib, podLink } from "./words.js";

const cards = (amount) => amount.toLocaleString("en", { maximumFractionDigits: 2 });

// It stands above every view.
export function winnable(store) {
  const amounts = Object.entries(store.find("winnings", "all")?.cards ?? {});
  const parts = amounts.map(([kind, amount]) => figure(`${cards(amount)} ${kind}`));
  return amounts.some(([, amount]) => amount) && link("a", { view: "usage" }, {}, "Cards to win back: ", dotted(parts));
}

export function usageView({ store, isWanted }) {
  const { cards: amounts, idle, oversized } = store.find("winnings", "all") ?? { cards: {}, idle: [], oversized: [] };
  const { days, problems } = store.find("history", "all") ?? { days: [], problems: [] };
  const wanted = (rows) => rows.filter((row) => isWanted(row.pod));
  const none = () => text("p.faint", "None.");
  return [
    text("h2", "Allocation and use, in cards, as means of each day"),
    problems.map((problem) => text("p.bad", problem)),
    days.length ? plot(days) : text("p.faint", "Nothing has been recorded yet."),
    text("h2", `Idle: ${cards(amounts.idle ?? 0)}`),
    table(["Pod", "Cards", "Model", "Idle for"], wanted(idle).map(idleRow)) ?? none(),
    text("h2", `Oversized: ${cards(amounts.oversized ?? 0)}`),
    table(["Pod", "Container", "Has", "Peak", "Would do"], wanted(oversized).map(oversizedRow)) ?? none(),
    text("h2", `Stranded: ${cards(amounts.stranded ?? 0)}`),
    text("p.faint", "Free, but on nodes that are in use. `slicewise defrag` plans the moves that would empty some."),
  ];
}

const idleRow = (row) => [podLink(row.pod), figure(cards(row.cards)), row.model, figure(duration((Date.now() - Date.parse(row.idleSince)) / 1000))];
const oversizedRow = (row) => [podLink(row.pod), row.container, mib(row.memoryMiB), mib(row.peakMiB), mib(row.suggestedMiB)];

function plot(days) {
  const most = Math.max(...days.map((day) => Math.max(day.cards, day.booked)), 1);
  const bar = (kind, amount) => element(`span.${kind}`, { style: `height: ${(100 * amount) / most}%` });
  const column = (day) => {
    const title = `${day.day}: ${cards(day.booked)} of ${cards(day.cards)} booked, ${cards(day.used)} used`;
    return element("span.day", { title, role: "img", "aria-label": title }, bar("all", day.cards), bar("booked", day.booked), bar("used", day.used));
  };
  const key = (kind, words) => text("span.figure", text(`span.swatch.${kind}`), words);
  return [
    text("div.plot", days.map(column)),
    text("p.faint", dotted(figure(`${days[0].day} to ${days.at(-1).day}`), key("all", `all, up to ${cards(most)}`), key("booked", "booked"), key("used", "used"))),
  ];
}
