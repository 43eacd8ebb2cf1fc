"""The real kubelet and containerd, the image that the Dockerfile builds, and a real `helm install`."""

from contextlib import suppress

import pytest

from lab._containerd import TOO_OLD_FOR_CDI
from lab.release import wait_for_webhook
from tests import nvidia_toolkit
from tests.e2e.site import INSTALL, RealSite, cluster_with


@pytest.fixture(scope="package")
def plane(request, product_image, fake_driver):
    TOO_OLD_FOR_CDI.programs()  # Nothing can be fetched from inside the cluster's network.
    if any("nvidia_s_plugin" in item.fixturenames for item in request.session.items):
        with suppress(pytest.skip.Exception, pytest.fail.Exception):  # The test that needs it says why.
            nvidia_toolkit.device_plugin()
    with cluster_with(product_image, fake_driver=fake_driver) as started:
        started.helm("install", *INSTALL, "--wait", "--timeout=120s")
        wait_for_webhook(started)
        yield started


@pytest.fixture
def site(plane):
    made = RealSite(plane)
    yield made
    made.space.clear(grace_s=1)
