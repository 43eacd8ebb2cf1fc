"""The doctor's checks for what works under HAMi and would change at the switch. They raise ApiError.

HAMi's guides have people edit its live ConfigMaps, and `helm get values` knows nothing of such edits.
"""

from collections.abc import AsyncIterator, Iterator

from kube.api import Api, namespaced_path
from protocol.objects import ConfigMap
from protocol.text import comma_list, is_true
from slicewise.cluster.view import Cluster
from slicewise.diagnosis import objects
from slicewise.diagnosis.config_maps import DEVICE_CONFIG, NODE_CONFIG, Section, node_entries, nvidia_section
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.hami.vendors import families_unlike_ours
from slicewise.diagnosis.objects import COMPONENT_LABEL, Workload, full_name, list_of, our_component

_HAMI_S_PLUGIN = f"{COMPONENT_LABEL}=hami-device-plugin"
_HAMI_S_SCHEDULER = f"{COMPONENT_LABEL}=hami-scheduler"
_NODE_CONFIG_VOLUMES = ("node-config", "deviceconfig")  # Ours, and HAMi's.
_MAY_DIFFER = frozenset({"runtimeclassname", "libcudaloglevel"})
_UNSET = ("", "0", "false", "none", "hami-core")


async def check_node_config(api: Api, cluster: Cluster) -> AsyncIterator[Finding]:
    theirs = await _node_configs(api, _HAMI_S_PLUGIN, "hami-device-plugin")
    if not theirs:
        return
    ours: dict[str, Section] = {}
    for found in await _node_configs(api, our_component("device-plugin"), ""):
        ours |= node_entries(found)
    for found in theirs:
        cure = _copy(found, NODE_CONFIG, "devicePlugin.nodeConfiguration.config")
        for name, entry in node_entries(found).items():
            lost = list(_lost_on_node(entry, ours.get(name, {})))
            if lost and name in cluster.nodes:
                problem = f"for node {name}, HAMi's ConfigMap {full_name(found)} {' and '.join(lost)}"
                yield Finding(f"{problem}, but our node config does not", cure)


async def check_device_config(api: Api) -> AsyncIterator[Finding]:
    for our_map in await list_of(api, objects.CONFIG_MAPS, ConfigMap, labels=our_component("scheduler-device")):
        ours = nvidia_section(our_map)
        for found in (await _config_maps(api, _HAMI_S_SCHEDULER, "hami-scheduler-device")).values():
            theirs = nvidia_section(found)
            shared = sorted((theirs.keys() & ours.keys()) - _MAY_DIFFER)
            differences = [f"{key} {theirs[key]}, not {ours[key]}" for key in shared if _differ(theirs[key], ours[key])]
            if differences:
                problem = f"unlike our device config, HAMi's ConfigMap {full_name(found)} has {'; '.join(differences)}"
                yield Finding(problem, _copy(found, DEVICE_CONFIG, "device-config.content"))


async def check_vendor_sections(api: Api, cluster: Cluster) -> AsyncIterator[Finding]:
    """Such as a chip that was added to HAMi's list."""
    for found in (await _config_maps(api, _HAMI_S_SCHEDULER, "hami-scheduler-device")).values():
        if words := families_unlike_ours(found.data.get(DEVICE_CONFIG, ""), cluster.settings.families):
            problem = (
                f"HAMi's ConfigMap {full_name(found)} describes {', '.join(words)} otherwise than our device config"
            )
            yield Finding(problem, _copy(found, DEVICE_CONFIG, "device-config.content"))


async def check_privileged(api: Api, cluster: Cluster) -> AsyncIterator[Finding]:
    """HAMi admits a GPU pod whose other containers are privileged."""
    examples: dict[str, str] = {}
    for pod in cluster.pods.values():
        contexts = (container.security_context for container, _ in pod.containers())
        is_privileged = any(context and context.privileged for context in contexts)
        is_assigned = any(
            family.names.allocated in pod.metadata.annotations for family in cluster.settings.families.values()
        )
        if is_privileged and is_assigned and pod.metadata.labels.get("hami.io/webhook") != "ignore":
            examples.setdefault(pod.metadata.namespace, pod.full_name)
    if not examples:
        return
    allowed: set[str] = set()
    for scheduler in await list_of(api, objects.DEPLOYMENTS, Workload, labels=our_component("scheduler")):
        allowed.update(comma_list(scheduler.pod_spec.flag("--allow-privileged-namespaces") or ""))
        if is_true(scheduler.pod_spec.flag("--allow-privileged") or ""):
            allowed.add("*")
    for namespace, example in sorted(examples.items()):
        if allowed.isdisjoint({namespace, "*"}):
            yield Finding(
                f"GPU pod {example} has a privileged container, so we would refuse it if it were made again",
                f"add {namespace} to scheduler.allowPrivilegedNamespaces, or remove securityContext.privileged",
            )


async def _config_maps(api: Api, labels: str, usual_name: str) -> dict[str, ConfigMap]:
    """One that was replaced by hand keeps its name, and may have lost its labels."""
    maps = await list_of(api, objects.CONFIG_MAPS, ConfigMap, labels=labels)
    if usual_name:
        maps += await list_of(api, objects.CONFIG_MAPS, ConfigMap, fields=f"metadata.name={usual_name}")
    return {full_name(config_map): config_map for config_map in maps}


async def _node_configs(api: Api, plugin_labels: str, usual_name: str) -> list[ConfigMap]:
    """A chart's own, and the one that its DaemonSet mounts in that one's place."""
    found = await _config_maps(api, plugin_labels, usual_name)
    for plugin in await list_of(api, objects.DAEMON_SETS, Workload, labels=plugin_labels):
        for volume in plugin.pod_spec.volumes:
            if volume.name in _NODE_CONFIG_VOLUMES and volume.config_map:
                path = namespaced_path(plugin.metadata.namespace, "configmaps", volume.config_map.name)
                if mounted := await api.find(path, ConfigMap):
                    found[full_name(mounted)] = mounted
    return list(found.values())


def _lost_on_node(theirs: Section, ours: Section) -> Iterator[str]:
    if shown := sorted(_hidden_cards(theirs) - _hidden_cards(ours)):
        yield f"hides card {', '.join(shown)}"
    for key, value in theirs.items():
        if key != "filterdevices" and _differ(value, ours.get(key, "")):
            yield f"sets {key} to {value}"


def _hidden_cards(entry: Section) -> set[str]:
    lists = entry["filterdevices"].values() if isinstance(entry.get("filterdevices"), dict) else ()
    return {str(card) for cards in lists if isinstance(cards, list) for card in cards}


def _differ(theirs: object, ours: object) -> bool:
    one, other = str(theirs).lower(), str(ours).lower()
    return one != other and not (one in _UNSET and other in _UNSET)


def _copy(config_map: ConfigMap, key: str, value: str) -> str:
    namespace = config_map.metadata.namespace
    name = config_map.metadata.name
    path = "{.data." + key.replace(".", "\\.") + "}"
    return (
        f"kubectl get configmap -n {namespace} {name} -o jsonpath='{path}' > {key}; "
        f"then run `helm upgrade` with --set-file {value}={key}"
    )
