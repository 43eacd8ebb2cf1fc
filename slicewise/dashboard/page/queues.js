// Each queue's guarantee, use and borrowing, and the waiting jobs in order. Amounts are in cards.
import { element, link, table, text } from "./dom.js";
import { duration, figure, number } from "./words.js";

const MOST_SHOWN = 300;
const NAMED_NODES = 3;

const cards = (amount) => (amount === null ? "–" : amount.toLocaleString("en", { maximumFractionDigits: 3 }));

export function queuesView({ store, isWanted }) {
  const { problems, pools, jobs, more } = store.find("line", "all") ?? { problems: [], pools: {}, jobs: [], more: 0 };
  const queues = store.all("queues").filter((queue) => isWanted(queue.name));
  const rows = queues.slice(0, MOST_SHOWN).flatMap((queue) => queueRows(queue, pools));
  const waiting = jobs.filter((job) => isWanted(job.job, job.queue)).map(jobRow);
  return [
    text("h2", "Queues, in cards"),
    problems.map((problem) => text("p.bad", problem)),
    table(["Queue", "Pool", "Held", "", "Guarantee", "Borrowed", "Limit"], rows) ?? text("p.faint", "None."),
    queues.length > MOST_SHOWN && text("p.faint", `${number(queues.length - MOST_SHOWN)} more. Search to see them.`),
    store.all("queues").length > 0 && [
      text("h2", "Next"),
      table(["Job", "Queue", "Cards", "Waited", "Standing"], waiting) ?? text("p.faint", "No job waits."),
      more > 0 && text("p.faint", `${number(more)} more. \`slicewise queue --all\` lists them.`),
    ],
  ];
}

function queueRows(queue, pools) {
  const used = Object.entries(queue.pools).filter(([, pool]) => pool.guarantee || pool.held || pool.limit !== null);
  if (!used.length) return [[queue.name, "–", figure("0"), "", figure("0"), figure("0"), "–"]];
  return used.map(([name, pool]) => [
    queue.name,
    name,
    figure(cards(pool.held)),
    gauge(pool, pools[name].cards),
    ...[pool.guarantee, pool.borrowed, pool.limit].map((amount) => figure(cards(amount))),
  ]);
}

// Over the whole pool: what it holds of its guarantee, then what it lends or borrows.
function gauge({ held, guarantee, borrowed }, all) {
  const part = (kind, amount) => element(`span.${kind}`, { style: `width: ${(100 * amount) / Math.max(all, held, 1)}%` });
  const lent = Math.max(guarantee - held, 0);
  const title = `${cards(held - borrowed)} within its guarantee, ${cards(lent)} of that unused, ${cards(borrowed)} borrowed, of ${cards(all)}`;
  return element("span.share", { title, role: "img", "aria-label": title }, part("own", held - borrowed), part("lent", lent), part("borrowed", borrowed));
}

function jobRow(job) {
  const more = job.reserved_nodes.length - NAMED_NODES;
  const reserved = job.reserved_nodes.length > 0 && `reserved on ${job.reserved_nodes.slice(0, NAMED_NODES).join(", ")}${more > 0 ? ` and ${number(more)} more` : ""}`;
  const starts = job.starts_by && `starts by ${new Date(job.starts_by).toLocaleString()}`;
  return [
    link("a", { pod: job.pods[0] }, {}, job.job),
    job.queue,
    figure(cards(job.cards)),
    figure(duration((Date.now() - Date.parse(job.since)) / 1000)),
    [job.standing, reserved, starts].filter(Boolean).join("; "),
  ];
}
