// What every view says of a card or a pod.
import { link, text } from "./dom.js";

const AGE_UNITS = [["d", 86400], ["h", 3600], ["m", 60]];
const NUMBERS = new Intl.NumberFormat("en");

export const number = (value) => NUMBERS.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const figure = (words) => text("span.figure", words); // It never breaks across lines.
export const mib = (value) => figure(`${number(value)} MiB`);
export const sum = (items, key) => items.reduce((total, item) => total + (item[key] ?? 0), 0);
export const podLink = (name) => link("a", { pod: name }, {}, name);

export const isNic = (card) => !card.memory_mib && card.mode !== "foreign";
export const cardName = (card) => (isNic(card) ? `NIC ${card.id}` : `card ${card.index}`);
export const cardLink = (node, card) => link("a", { node: node.name, card: card.id }, {}, `${node.name}, ${cardName(card)}`);

// With no slot or core left, its free memory is of no use. A slice's cores are rounded, and tell nothing.
export function takenPart(card) {
  if (!card.free_slots || (card.cores && !card.free_cores && !card.slices.length)) return 1;
  return card.memory_mib ? 1 - card.free_memory_mib / card.memory_mib : 0;
}

export function standing(node, card) {
  if (card.fault) return "failed";
  if (card.cordoned) return "cordoned";
  if (!node.schedulable) return "takes no pods";
  const part = takenPart(card);
  if (part === 1) return "full";
  return part ? `${Math.min(Math.max(Math.round(100 * part), 1), 99)}% booked` : "free";
}

export function cordonWords(card) {
  return card.cordon ? `cordoned since ${card.cordon.since}: ${card.cordon.reason || "no reason was given"}` : "cordoned";
}

export function duration(seconds) {
  const [unit, length] = AGE_UNITS.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.floor(seconds / length)} ${unit}`;
}

export function age(pod) {
  if (!pod.created) return "";
  const seconds = (Date.now() - Date.parse(pod.created)) / 1000;
  return seconds < 120 ? "new" : duration(seconds);
}

export function size(pod) {
  if (!pod.devices.length) {
    return Object.entries(pod.asks).map(([resource, amount]) => figure(`${resource.split("/").pop()} ${amount}`));
  }
  const memory = sum(pod.devices, "memory_mib");
  return memory ? [mib(memory), figure(counted(sum(pod.devices, "cores"), "core"))] : [figure("whole")];
}

export const dotted = (...parts) => parts.flat().filter(Boolean).flatMap((part, place) => (place ? [" · ", part] : [part]));
