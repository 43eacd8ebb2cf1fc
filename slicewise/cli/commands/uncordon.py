"""`slicewise uncordon`: put a card back in service."""

from argparse import Namespace
from functools import partial

from kube.api import Api
from slicewise.cli.commands.cordon import CardFlags
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cluster.view import Cluster
from slicewise.config.records import settings_from
from slicewise.maintenance.cards import devices_of, find_card, load_node, told
from slicewise.maintenance.cordons import is_cordoned, stray_entries, uncordon
from slicewise.terminal import say


def run(args: Namespace) -> int:
    flags = settings_from(args, CardFlags)
    run_on_cluster(args, partial(_run, flags))
    return 0


async def _run(flags: CardFlags, cluster: Cluster, api: Api) -> None:
    node = await load_node(cluster, api, flags.node)
    devices = devices_of(cluster, flags.node)
    if flags.card in stray_entries(node, devices):
        card_id, what, fault = flags.card, f"{flags.card}, which is no card of node {flags.node}", ""
    else:
        card = find_card(cluster, flags.node, flags.card)
        card_id, what, fault = card.id, f"{told(card)} of node {flags.node}", card.fault
        if not is_cordoned(node, devices, card_id):
            say(f"Not cordoned: {what}.")
            return
    say(f"{'Would uncordon' if flags.dry_run else 'Uncordoning'} {what}.")
    if not flags.dry_run:
        await uncordon(api, flags.node, devices, card_id)
    if fault:
        say(f"It still takes no pods: {fault}")
