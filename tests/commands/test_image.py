import re
import tarfile


def test_the_image_has_the_limiter_but_not_its_compiler(product_image):
    with tarfile.open(product_image) as image:
        layers = [image.extractfile(each) for each in image if each.isfile() and each.name.endswith(".tar")]
        names = []
        for layer in layers:
            with tarfile.open(fileobj=layer) as files:
                names += files.getnames()
    found = {name.rpartition("/")[2] for name in names if re.search(r"libvgpu|ziglang", name)}
    assert found == {"libvgpu-x86_64.so", "libvgpu-aarch64.so"}
