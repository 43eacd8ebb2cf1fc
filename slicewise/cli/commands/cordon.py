"""`slicewise cordon`: give a card no new pods."""

from argparse import Namespace
from functools import partial

from msgspec import Struct

from kube.api import Api
from protocol.devices import Device
from protocol.objects import Node
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cluster.view import Cluster
from slicewise.config.records import settings_from
from slicewise.maintenance.cards import devices_of, find_card, load_node, told
from slicewise.maintenance.cordons import cordon, is_cordoned
from slicewise.maintenance.draining import holders_of
from slicewise.terminal import counted, say


class CardFlags(Struct, frozen=True):
    node: str
    card: str
    reason: str | None
    dry_run: bool


def run(args: Namespace) -> int:
    flags = settings_from(args, CardFlags)
    run_on_cluster(args, partial(_run, flags))
    return 0


async def _run(flags: CardFlags, cluster: Cluster, api: Api) -> None:
    card, _ = await cordon_card(flags, cluster, api)
    if pods := holders_of(cluster, flags.node, card.id):
        say(f"It keeps its {counted(len(pods), 'pod')}. To evict: slicewise drain {flags.node} --card {card.id}")


async def cordon_card(flags: CardFlags, cluster: Cluster, api: Api) -> tuple[Device, Node]:
    """Raises InputError and ApiError."""
    node = await load_node(cluster, api, flags.node)
    card, devices = find_card(cluster, flags.node, flags.card), devices_of(cluster, flags.node)
    what = f"{told(card)} of node {flags.node}"
    if is_cordoned(node, devices, card.id):
        say(f"Already cordoned: {what}.")
    else:
        say(f"{'Would cordon' if flags.dry_run else 'Cordoning'} {what}.")
    return card, node if flags.dry_run else await cordon(api, flags.node, devices, card.id, flags.reason)
