"""What can be shown of the CUDA paths without a GPU. `python -m benchmarks.gpu` runs them on one."""

import numpy as np
import pytest

from urbanloc.vision.models import hosting
from urbanloc.vision.models.weights import DINOV2

IMAGES = list(np.random.default_rng(0).integers(0, 256, (3, 224, 224, 3), np.uint8))


class LeftTheDeviceError(Exception):
    pass


@pytest.fixture
def fake_cuda(monkeypatch):
    """Fake tensors have a shape and a device, but no values. An operation that mixes devices fails."""
    import torch
    from safetensors.torch import load_file
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

    def leave(tensor):
        raise LeftTheDeviceError(tensor.device.type, tuple(tensor.shape))

    def convert(network, function, recurse=True):
        """PyTorch's own way swaps tensors in place, which fake ones do not allow."""
        for tensors in (each for module in network.modules() for each in (module._parameters, module._buffers)):
            tensors.update({name: function(tensor) for name, tensor in tensors.items() if tensor is not None})
        return network

    if torch.cuda.is_available() or not torch.version.cuda:
        pytest.skip("needs PyTorch for CUDA, and no GPU")
    weights = load_file(DINOV2.file())
    monkeypatch.setattr("urbanloc.vision.models.backbone.load_file", lambda _: weights)
    monkeypatch.setattr("urbanloc.vision.lod.segmenter.load", lambda _: {})
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", lambda *_: None)
    monkeypatch.setattr(torch.nn.Module, "_apply", convert)
    monkeypatch.setattr(FakeTensor, "cpu", leave, raising=False)
    for module in (
        "models.device",
        "models.backbone",
        "matching",
        "lod.segmenter",
        "detection.models",
    ):
        monkeypatch.setattr(f"urbanloc.vision.{module}.best_device", lambda: torch.device("cuda", 0))
    hosting.unload()
    with FakeTensorMode(allow_non_fake_inputs=True):
        yield
    hosting.unload()


def dinov2():
    from urbanloc.vision.models.backbone import Patches, backbone

    backbone().model.values(list(map(Patches.of, IMAGES)), 1)


def segmenter():
    from urbanloc.vision.lod.segmenter import Segmenter

    Segmenter(b"")._network.logits(IMAGES)


def matching():
    from urbanloc.vision import matching

    matching.match(np.zeros((64, 128), np.int8), [np.zeros((count, 128), np.int8) for count in (5, 70, 90)])


def owl():
    from benchmarks.gpu.models import owl_vit
    from urbanloc.vision.detection.models import Owl

    Owl(owl_vit(is_small=True), ["bench"], bool).detect(IMAGES)


@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize(
    ("path", "shape"), [(dinov2, (3, 256, 384)), (segmenter, (3, 112, 112)), (matching, (64, 3)), (owl, (3, 576))]
)
def test_a_whole_batch_stays_on_the_device_until_its_result(fake_cuda, path, shape):
    with pytest.raises(LeftTheDeviceError) as left:
        path()
    assert (left.value.args[0], left.value.args[1][: len(shape)]) == ("cuda", shape)
