"""Telling device plugins' pods from others."""

from protocol.objects import Pod

_NAME, _COMPONENT = "app.kubernetes.io/name", "app.kubernetes.io/component"
_NVIDIA_NAMES = ("nvidia-device-plugin", "nvidia-gpu-device-plugin")
_NVIDIA_IMAGES = ("nvidia/k8s-device-plugin", *_NVIDIA_NAMES)
_OTHER_IMAGES = ("virtual-gpu-device-plugin", "projecthami/hami")
_COMPANIONS = ("feature-discovery", "mps-control", "validator")
"""They share the plugin's image, or the start of its name."""


def is_our_plugin(pod: Pod) -> bool:
    labels = pod.metadata.labels
    return (labels.get(_NAME), labels.get(_COMPONENT)) == ("slicewise", "device-plugin")


def is_hami_s_plugin(pod: Pod) -> bool:
    return pod.metadata.labels.get(_COMPONENT) == "hami-device-plugin"


def is_nvidia_s_plugin(pod: Pod) -> bool:
    name = pod.metadata.name
    if is_our_plugin(pod) or any(part in name for part in _COMPANIONS):
        return False
    return any(part in name for part in _NVIDIA_NAMES) or _is_plugin_with_image(pod, _NVIDIA_IMAGES)


def is_another_plugin(pod: Pod) -> bool:
    return is_nvidia_s_plugin(pod) or _is_plugin_with_image(pod, _OTHER_IMAGES)


def _is_plugin_with_image(pod: Pod, parts: tuple[str, ...]) -> bool:
    images = (container.image for container, _ in pod.containers())
    return "device-plugin" in pod.metadata.name and any(part in image for image in images for part in parts)
