"""The fields of a KubeSchedulerConfiguration that the doctor reads."""

import msgspec
import yaml

from protocol.errors import InputError
from protocol.objects import Record

CONFIG_KEY = "config.yaml"


class _Plugin(Record):
    name: str = ""


class _PluginSet(Record):
    disabled: list[_Plugin] | None = None


class _Plugins(Record):
    multi_point: _PluginSet | None = None


class _PluginArguments(Record):
    ignored_resources: list[str] | None = None
    ignored_resource_groups: list[str] | None = None


class _PluginConfig(Record):
    name: str = ""
    args: _PluginArguments | None = None


class Profile(Record):
    scheduler_name: str | None = None
    plugins: _Plugins | None = None
    plugin_config: list[_PluginConfig] | None = None

    def disables(self, plugin: str) -> bool:
        if self.plugins is None or self.plugins.multi_point is None:
            return False
        return _Plugin(plugin) in (self.plugins.multi_point.disabled or ())

    def arguments_of(self, plugin: str) -> _PluginArguments:
        for config in self.plugin_config or ():
            if config.name == plugin and config.args:
                return config.args
        return _PluginArguments()


class _ManagedResource(Record):
    name: str = ""
    ignored_by_scheduler: bool | None = None


class Extender(Record):
    filter_verb: str | None = None
    bind_verb: str | None = None
    node_cache_capable: bool | None = None
    managed_resources: list[_ManagedResource] | None = None


class SchedulerConfig(Record):
    percentage_of_nodes_to_score: int | None = None
    profiles: list[Profile] | None = None
    extenders: list[Extender] | None = None

    def profile(self, scheduler_name: str) -> Profile | None:
        return next((profile for profile in self.profiles or () if profile.scheduler_name == scheduler_name), None)

    @property
    def binding_extender(self) -> Extender | None:
        return next((extender for extender in self.extenders or () if extender.bind_verb == "bind"), None)


def read_config(text: str) -> SchedulerConfig:
    """Raises InputError."""
    try:
        return msgspec.convert(yaml.safe_load(text), SchedulerConfig)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise InputError(" ".join(str(error).split())) from None
