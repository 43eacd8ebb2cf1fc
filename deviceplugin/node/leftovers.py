"""What a node agent that has stopped for good leaves on its host, and no live pod uses."""

import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from deviceplugin.node.instances.claims import Instances, instances_of
from protocol.codecs.partitions import State
from vendors.common.driver import Driver, DriverError


class Leftover(NamedTuple):
    what: str
    remove: Callable[[], object]
    """Raises OSError or DriverError."""


def file_leftover(path: Path) -> Leftover:
    if path.is_dir() and not path.is_symlink():
        return Leftover(str(path), partial(shutil.rmtree, path))
    return Leftover(str(path), path.unlink)


def idle_instances(drivers: Sequence[Driver], state_dir: Path, live_pods: Collection[str]) -> Iterator[Leftover]:
    """Only those that we made."""
    for driver in drivers:
        instances = instances_of(driver, state_dir)
        if instances is None:
            continue
        for claim in instances.claims():
            if claim.uid not in live_pods:
                what = f"slice {claim.partition.profile} of {claim.partition.device_id}"
                yield Leftover(what, partial(_destroy, driver, instances, claim.uid))


def _destroy(driver: Driver, instances: Instances, uid: str) -> None:
    driver.poll()
    instances.release({uid})
    if not any(claim.uid == uid for claim in instances.claims()):
        return
    if any(instance.state is State.ORPHANED for instance in instances.survey()):
        raise DriverError("the driver refuses")
    raise DriverError("its card is not in that mode; give the agent's --mode")
