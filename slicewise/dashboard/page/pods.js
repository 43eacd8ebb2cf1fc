// The list of pods that hold devices or wait for some. Those that wait come first.
import { element, link, text } from "./dom.js";
import { age, cardName, dotted, figure, number, size, sum } from "./words.js";

export function podList({ store, place, isWanted, mostShown }) {
  const cardsOf = (pod) => pod.devices.map((device) => store.cardOf(pod, device)).filter(Boolean);
  const isMatch = (pod) => isWanted(pod.pod, pod.node, ...pod.devices.map((each) => each.id), ...cardsOf(pod).map((card) => card.model));
  const pods = place.q ? store.all("pods").filter(isMatch) : store.all("pods");
  const waiting = pods.filter((pod) => !pod.node);
  const shown = [...waiting, ...pods.filter((pod) => pod.node)].slice(0, mostShown);
  return [
    text("h2", "Pods ", text("span.faint", dotted(figure(`${number(waiting.length)} waiting`), figure(`${number(pods.length - waiting.length)} placed`)))),
    element("div.list", { "data-key": "list", "data-arrows": "" }, shown.map((pod) => row(pod, cardsOf(pod), place.pod === pod.pod))),
    !pods.length && text("p.faint", place.q ? "No pod matches." : "No pod has a device, or waits for one."),
    pods.length > shown.length && element("button", { id: "more", "data-key": "more" }, `Show more of the other ${number(pods.length - shown.length)}`),
  ];
}

function row(pod, cards, isChosen) {
  const hasUse = pod.devices.some((device) => device.used_memory_mib !== null);
  const use = hasUse && figure(`uses ${number(sum(pod.devices, "used_memory_mib"))} MiB`);
  return link(
    pod.node ? "a.pod" : "a.pod.waits",
    { pod: pod.pod },
    { tabindex: -1, "aria-current": isChosen, "data-key": pod.pod, "data-row": "" },
    text("strong", pod.pod),
    text("span.faint", dotted(pod.node || "waits", cards.map((card) => figure(cardName(card))), size(pod), use, pod.created && figure(age(pod)))),
    pod.cause && text("span.cause", pod.cause),
    cards.some((card) => card.fault) && text("span.bad", "Its card has failed."),
  );
}
