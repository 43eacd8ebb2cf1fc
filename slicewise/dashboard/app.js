"use strict";

const POLL_MS = 2000;
const page = { state: null, version: "", chosen: null, drawn: new Map() };
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// Every name from the cluster goes in through here, and so only ever as text.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function rows(headings, ...body) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return [row("th", headings), ...body.map((cells) => row("td", cells))];
}

function cardButton(node, card, isMatch) {
  const isDown = !card.healthy || card.cordoned || node.problems.length > 0;
  const button = element("button", `card${isDown ? " down" : ""}${isMatch ? "" : " dim"}`);
  const size = card.memory_mib;
  const taken = size ? 1 - card.free_memory_mib / size : Number(!card.free_slots);
  button.style.setProperty("--booked-part", `${100 * taken}%`);
  button.style.setProperty("--used-part", `${size ? (100 * (card.used_memory_mib ?? 0)) / size : 0}%`);
  button.title = button.ariaLabel = `${card.model} ${card.index}: ${Math.round(100 * taken)}% booked`;
  button.ariaPressed = page.chosen?.node === node.name && page.chosen.card === card.id;
  button.onclick = () => {
    page.chosen = { node: node.name, card: card.id };
    draw();
  };
  return button;
}

function nodeBox(node, matches) {
  const { memory_mib: mib, profile } = node.largest;
  const models = [...new Set(node.devices.map((card) => card.model))].join(", ");
  return element(
    "article",
    "node",
    element("h3", "", node.name),
    element("p", "faint", models),
    element("div", "cards", ...node.devices.map((card, place) => cardButton(node, card, matches[place]))),
    element("p", "faint", mib ? `Fits up to ${profile || `${number(mib)} MiB`}` : "Nothing more fits"),
    ...node.problems.map((problem) => element("p", "bad", problem)),
  );
}

// A node's box is made anew only when it has changed, which keeps a thousand of them quick.
function drawNodes(isWanted) {
  const drawn = new Map();
  for (const node of page.state.nodes) {
    const matches = node.devices.map((card) => isWanted(node.name) || card.pods.some(isWanted));
    if (!isWanted(node.name) && !matches.includes(true)) continue;
    const key = JSON.stringify([node, matches, page.chosen?.node === node.name && page.chosen]);
    const known = page.drawn.get(node.name);
    drawn.set(node.name, known?.key === key ? known : { key, box: nodeBox(node, matches) });
  }
  const parent = byId("nodes");
  const isSameList = drawn.size > 0 && [...drawn.keys()].join() === [...page.drawn.keys()].join();
  if (isSameList) {
    for (const [name, { box }] of drawn) if (box !== page.drawn.get(name).box) page.drawn.get(name).box.replaceWith(box);
  } else {
    parent.replaceChildren(...[...drawn.values()].map(({ box }) => box));
    if (!drawn.size) parent.append(element("p", "faint", "No card matches."));
  }
  page.drawn = drawn;
}

function drawDetail() {
  const node = page.state.nodes.find((each) => each.name === page.chosen?.node);
  const card = node?.devices.find((each) => each.id === page.chosen.card);
  if (!card) return byId("detail").replaceChildren(element("h2", "", "Card"), element("p", "faint", "Click one to see who holds it."));
  const place = Object.entries(card.topology).map((pair) => pair.join(" "));
  const used = card.used_memory_mib === null ? "" : `, ${number(card.used_memory_mib)} MiB in use`;
  const holders = card.holders.map((each) => [each.pod, number(each.memory_mib), each.cores]);
  byId("detail").replaceChildren(
    element("h2", "", `${node.name}, card ${card.index}`),
    element("p", "faint", [card.id, card.mode, ...place].filter(Boolean).join(" · ")),
    element("p", "", `${number(card.free_memory_mib)} of ${number(card.memory_mib)} MiB and ${card.free_cores} cores free${used}`),
    element("p", "bad", card.fault || (card.cordoned ? "cordoned" : "")),
    card.cordon ? element("p", "faint", `Cordoned since ${card.cordon.since}. ${card.cordon.reason}`) : "",
    ...card.slices.map((each) => element("p", "faint", `Slice ${each.profile}: ${each.state} ${each.pod}`)),
    ...(card.held_for ?? []).map((share) => element("p", "faint", `Holds ${share.memory_mib ? `${number(share.memory_mib)} MiB` : "room"} for ${share.pod}, which waits`)),
    holders.length ? element("table", "", ...rows(["Pod", "MiB", "Cores"], ...holders)) : "",
  );
}

function drawWaiting(isWanted) {
  const { waiting, waiting_count: count } = page.state;
  const boxes = waiting
    .filter((each) => isWanted(each.pod))
    .map((each) =>
      element(
        "article",
        "pod",
        element("h3", "", each.pod),
        element("ul", "faint", ...each.causes.map((cause) => element("li", "", cause))),
        element("p", "", each.change),
      ),
    );
  byId("waiting-title").textContent = count > waiting.length ? `Waiting (${waiting.length} of ${number(count)})` : `Waiting (${count})`;
  byId("waiting").replaceChildren(...(boxes.length ? boxes : [element("p", "faint", "None.")]));
}

function draw() {
  if (!page.state) return;
  const query = byId("search").value.trim().toLowerCase();
  const isWanted = (name) => name.toLowerCase().includes(query);
  const cards = page.state.nodes.flatMap((node) => node.devices).filter((card) => card.memory_mib);
  const sum = (key) => cards.reduce((total, card) => total + card[key], 0);
  const booked = Math.round((100 * sum("booked_memory_mib")) / (sum("memory_mib") || 1));
  byId("summary").textContent = `${counted(page.state.nodes.length, "node")}, ${counted(cards.length, "card")}, ${booked}% of their memory booked`;
  drawNodes(isWanted);
  drawDetail();
  drawWaiting(isWanted);
  const quotas = (each) => each.quotas?.map((q) => `${q.resource.split("/").pop()} ${number(q.used)} / ${number(q.limit)}`).join(", ") ?? "?";
  const namespaces = page.state.namespaces.filter((each) => isWanted(`${each.name}/`));
  const body = namespaces.map((each) => [each.name, each.pods, number(each.memory_mib), quotas(each)]);
  byId("namespaces").replaceChildren(...rows(["Name", "Pods", "MiB", "Quota"], ...body));
}

async function poll() {
  let problem;
  try {
    const answer = await fetch("state");
    if (answer.headers.get("ETag") !== page.version) {
      page.state = await answer.json();
      page.version = answer.headers.get("ETag");
      draw();
    }
    problem = page.state.problem;
  } catch {
    problem = "slicewise dashboard does not answer";
  }
  byId("problem").hidden = !problem;
  byId("problem").textContent = `Out of date: ${problem}`;
  setTimeout(poll, POLL_MS);
}

byId("search").oninput = draw;
poll();
