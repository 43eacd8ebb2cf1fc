// What each namespace holds, by family since their MiB do not add up; and each limit of each quota.
import { link, table, text } from "./dom.js";
import { figure, number } from "./words.js";

export function namespacesView({ store, isWanted }) {
  const namespaces = store.all("namespaces").filter((each) => isWanted(`${each.name}/`));
  const named = ({ name }) => link("a", { q: `${name}/` }, {}, name);
  const totals = namespaces.flatMap((each) =>
    Object.entries(each.families).map(([family, total]) => [
      named(each),
      ...[family, number(total.pods), number(total.memory_mib), number(total.cores)].map(figure),
    ]),
  );
  const quotas = namespaces.flatMap((each) =>
    (each.quotas ?? []).map((quota) => [
      named(each),
      quota.name,
      figure(quota.resource.split("/").pop()),
      figure(`${number(quota.used)} / ${number(quota.limit)}`),
    ]),
  );
  const areUnreadable = namespaces.some((each) => each.quotas === null);
  return [
    text("h2", "Held"),
    table(["Namespace", "Family", "Pods", "MiB", "Cores"], totals) ?? text("p.faint", "Nothing."),
    text("h2", "Quotas"),
    table(["Namespace", "Quota", "Resource", "Used"], quotas) ?? text("p.faint", areUnreadable ? "You may not read them." : "None."),
  ];
}
