"""`slicewise drain`: cordon a card, evict its pods, and wait until they have gone."""

from argparse import Namespace
from functools import partial

from kube.api import Api
from slicewise.cli.commands.cordon import CardFlags, cordon_card
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cluster.view import Cluster
from slicewise.config.records import settings_from
from slicewise.maintenance.draining import Drain, holders_of
from slicewise.terminal import counted, say


class _Flags(CardFlags, frozen=True):
    timeout: float


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    run_on_cluster(args, partial(_run, flags))
    return 0


async def _run(flags: _Flags, cluster: Cluster, api: Api) -> None:
    card, node = await cordon_card(flags, cluster, api)
    if pods := holders_of(cluster, flags.node, card.id):
        names = ", ".join(pod.full_name for pod in pods)
        say(f"{'Would evict' if flags.dry_run else 'Evicting'} {counted(len(pods), 'pod')}: {names}")
    if not flags.dry_run:
        await Drain(api, cluster, node, card.id, say).run(timeout_s=flags.timeout)
        say(f"The card is empty. To put it back: slicewise uncordon {flags.node} --card {card.id}")
