"""Each path that uses CUDA, with its inputs, the plain way to do the same, and how two results are compared."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import cv2
import numpy as np
import torch
from safetensors.torch import save
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from transformers.image_transforms import center_to_corners_format

from benchmarks.gpu import models
from urbanloc.vision import matching
from urbanloc.vision.camera import Camera
from urbanloc.vision.detection import verifier
from urbanloc.vision.detection.models import BoxDetector, Owl
from urbanloc.vision.detection.verifier import Verifier
from urbanloc.vision.features import DESCRIPTOR_LENGTH, Features, quantized
from urbanloc.vision.keypoints import Keypoints
from urbanloc.vision.learning.head import train_head
from urbanloc.vision.learning.samples import Samples
from urbanloc.vision.locating import NADIR
from urbanloc.vision.lod import segmenter
from urbanloc.vision.lod.training_samples import SIDE, TrainingSample
from urbanloc.vision.models import hosting
from urbanloc.vision.models.backbone import Patches, backbone
from urbanloc.vision.models.device import best_device, in_batches
from urbanloc.vision.models.hosting import batched, hosted
from urbanloc.vision.models.learned import aliked, lightglue
from urbanloc.vision.models.xfeat import MatchOptions, lighterglue, xfeat
from urbanloc.vision.render import Mesh, Patch, Renderer


@dataclass(frozen=True)
class Case:
    input: str
    count: int
    """So many inputs are timed on a GPU."""
    agreement: Callable
    least: float
    """The agreement that passes. It is below 1 where the devices round differently."""
    ours: Callable
    """Takes a number of inputs, and returns their results. It asks for its model each time, as a stage does."""
    plain: Callable | None = None
    """The same in plain PyTorch, kornia or transformers. There is none where ours is that, or where none exists."""

    def result(self, count):
        return np.concatenate(self.ours(count))

    def plain_result(self, count):
        return np.concatenate(self.plain(count))


def correlation(first, second):
    """The least among the columns of a narrow table, and otherwise that of all values."""
    if first.shape != second.shape:
        return 0.0
    columns = zip(first.T, second.T, strict=True) if first.shape[-1] <= 8 else [(first, second)]
    return np.min([np.corrcoef(one.ravel(), other.ravel())[0, 1] for one, other in columns])


def within(tolerance):
    """The share of values that differ by no more."""
    return lambda first, second: first.shape == second.shape and np.isclose(first, second, 0, tolerance, True).mean()


def shared_rows(first, second):
    """The share of keypoints or matches that both have, to half a pixel."""
    if not len(first) or not len(second):
        return 0.0
    return (KDTree(first).query(second)[0] <= 0.5).sum() / max(len(first), len(second))


def numbered(tables):
    return [np.column_stack([np.full(len(table), number), table]) for number, table in enumerate(tables)]


@cache
def photo(number, width, height):
    """Overlapping rectangles, which have corners and edges at every scale."""
    random, image = np.random.default_rng(number), np.zeros((height, width, 3), np.uint8)
    for side in np.geomspace(width, 6, 400):
        x, y = random.uniform(0, (width, height))
        left, top, right, bottom = (np.array([x, y, x, y]) + random.uniform(0, side, 4) * [-1, -1, 1, 1]).astype(int)
        image[max(0, top) : bottom, max(0, left) : right] = random.integers(0, 256, 3)
    return cv2.GaussianBlur(image, None, 0.8)


def photos(count, width, height):
    return [photo(number % 16, width, height) for number in range(count)]


@cache
def keypoints(number, count, length):
    """The same points in each image, shuffled and with noise."""
    shared, own = np.random.default_rng(0), np.random.default_rng(number + 1)
    order = own.permutation(count)
    descriptors = shared.normal(size=(count, length))[order] + own.normal(0, 0.3, (count, length))
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    pixels = shared.uniform(0, 600, (count, 2))[order] + own.normal(0, 1, (count, 2))
    return Keypoints(pixels.astype(np.float32), descriptors.astype(np.float32), np.array([800, 600]))


def on_device(array):
    return torch.as_tensor(np.asarray(array)).to(best_device())


def half_precision():
    return torch.autocast("cuda", torch.float16, enabled=torch.cuda.is_available())


def mutual_matches(is_small):
    size = 512 if is_small else 4096
    query, *others = (quantized(keypoints(number, size, 128).descriptors) for number in range(65))

    def plain(count):
        left, found = on_device(query).float(), []
        for other in others[:count]:
            products = left @ on_device(other).float().T
            (best, second), (nearest, _) = (part.T for part in products.topk(2))
            is_mutual = products.argmax(0)[nearest] == torch.arange(size, device=left.device)
            is_distinct = DESCRIPTOR_LENGTH**2 - best < matching.RATIO**2 * (DESCRIPTOR_LENGTH**2 - second)
            rows = torch.nonzero(is_mutual & is_distinct)[:, 0]
            found.append(torch.stack([rows, nearest[rows]], 1).cpu().numpy())
        return numbered(found)

    def ours(count):
        return numbered(matching.match(query, others[:count]))

    return Case(f"a pair of {size} descriptors", len(others), shared_rows, 1, ours, plain)


def nearest_neighbours(is_small):
    size = 512 if is_small else 32768
    query, others = (quantized(keypoints(number, size, 128).descriptors) for number in range(2))
    query = query[:2048]

    def plain(count):
        best = ((on_device(query).float() @ on_device(others).float().T).topk(4) for _ in range(count))
        return [each.indices[:, 0].cpu().numpy() for each in best]

    def ours(count):
        return [matching.nearest_neighbours(query, others)[0][:, 0] for _ in range(count)]

    return Case(f"{len(query)} descriptors among {size}", 32, within(0), 1, ours, plain)


def aliked_keypoints(is_small):
    size = (160, 128) if is_small else (1024, 768)

    def ours(count):
        return numbered([aliked("")(each, 2048)[0] for each in photos(count, *size)])

    return Case(f"a photo of {size}", 32, shared_rows, 0.9, ours)


def xfeat_keypoints(is_small):
    size, model = (160, 128) if is_small else (800, 608), xfeat()

    @torch.inference_mode()
    def plain(count):
        images = (on_device(each).permute(2, 0, 1)[None] / 255 for each in photos(count, *size))
        found = (model._model.detectAndCompute(each, top_k=2048)[0] for each in images)
        return numbered([(each["keypoints"].cpu() + 0.5, each["descriptors"].cpu())[0].numpy() for each in found])

    def ours(count):
        return numbered([each.pixels for each in xfeat()(photos(count, *size), 2048)])

    return Case(f"a photo of {size}", 32, shared_rows, 0.9, ours, plain)


def lightglue_matches(is_small):
    size, model = 128 if is_small else 2048, lightglue()
    model._model.conf.filter_threshold = 0  # Random weights are sure of no match.

    def features(number):
        found = keypoints(number, size, 128)
        return Features(found.size, found.pixels / found.size, quantized(found.descriptors), None, None)

    def ours(count):
        return numbered([lightglue()(features(0), features(number + 1)) for number in range(count)])

    return Case(f"a pair of {size} keypoints", 16, shared_rows, 0.9, ours)


def lighterglue_matches(is_small):
    size, model = 128 if is_small else 2048, lighterglue()
    conf = model._model.conf
    conf.filter_threshold, conf.depth_confidence, conf.width_confidence = 0, -1, -1

    def pairs(count):
        return [(keypoints(0, size, 64), keypoints(number + 1, size, 64)) for number in range(count)]

    def tensors(side):
        arrays = {"keypoints": side.pixels, "descriptors": side.descriptors, "image_size": side.size}
        return {name: on_device(array)[None].float() for name, array in arrays.items()}

    @torch.inference_mode()
    def plain(count):
        found = (model._model({"image0": tensors(one), "image1": tensors(other)}) for one, other in pairs(count))
        return numbered([each["matches"][0].cpu().numpy() for each in found])

    def ours(count):
        found = lighterglue()(pairs(count), MatchOptions(min_score=0, min_matchability=0))
        return numbered([each.indices for each in found])

    return Case(f"a pair of {size} keypoints", 16, shared_rows, 0.9, ours, plain)


def dinov2_patches(is_small, in_windows=False):
    side, peer = 112 if is_small else 224, models.dinov2().to(best_device())

    @torch.inference_mode()
    def plain(count):
        pixels = on_device(photos(count, side, side)).permute(0, 3, 1, 2).float()
        pixels -= pixels.mean((2, 3), keepdim=True)
        with half_precision():
            tokens = peer(pixels / (pixels.std((1, 2, 3), keepdim=True) + 2)).last_hidden_state
        return list(tokens[:, 1:].float().cpu().numpy())

    def ours(count):
        if in_windows:
            pixels = np.float32(photos(count, side, side))
            pixels -= pixels.mean((1, 2), keepdims=True)
            return backbone().tokens(pixels / (pixels.std((1, 2, 3), keepdims=True) + 2), (12,), count)[:, 1:]
        return [each[1:] for each in backbone().model.tokens(list(map(Patches.of, photos(count, side, side))), (12,))]

    return Case(f"an image of {side} px", 128, correlation, 0.99, ours, plain)


@hosted
def owl(is_small):
    return Owl(models.owl_vit(is_small), ["traffic sign"], lambda _: True)


@hosted
def detr(is_small):
    return BoxDetector(models.detr(is_small), (), lambda _: True)


class Embedder(Verifier):
    """Random weights give every crop nearly the same odds, so its embeddings are compared."""

    @batched(verifier.GPU_BATCH)
    def embed(self, crops):
        return in_batches(self._embed, crops, verifier.GPU_BATCH, np.shape)


@hosted
def siglip(is_small):
    return Embedder(models.siglip(is_small), ["bench"])


def owl_boxes(is_small):
    weights = models.owl_vit(is_small)
    detector, peer = owl(is_small), weights.pretrained("AutoModel").to(best_device())
    processor = weights.pretrained("AutoProcessor")
    prompts = [f"a photo of a {phrase}" for phrase in detector._phrases]

    @torch.inference_mode()
    def plain(count):
        text = processor.tokenizer(prompts * count, padding=True, return_tensors="pt").to(best_device())
        images = on_device(photos(count, 800, 600)).permute(0, 3, 1, 2)
        with half_precision():
            found = peer(
                text.input_ids, processor.image_processor(images, return_tensors="pt").pixel_values, text.attention_mask
            )
        scores = (found.logits.float().sigmoid().cpu() * detector._weights).amax(-1, keepdim=True)
        return list(torch.cat([center_to_corners_format(found.pred_boxes.float().cpu()).clip(0, 1), scores], 2).numpy())

    def ours(count):
        results = owl(is_small).detect(photos(count, 800, 600), -1)
        return [[[*each.box, each.score] for each in found] for found in results]

    return Case("a photo, with all its 576 boxes", 32, correlation, 0.98, ours, plain)


def detr_boxes(is_small):
    """Every detector other than OWL runs this way, which is transformers' own."""

    def ours(count):
        results = detr(is_small).detect(photos(count, 800, 600), -1)
        return [np.sort([each.box for each in found], 0) for found in results]

    return Case("a photo", 32, within(0.02), 0.95, ours)


def siglip_embeddings(is_small):
    peer = models.siglip(is_small).pretrained("AutoModel").vision_model.to(best_device())

    @torch.inference_mode()
    def plain(count):
        with half_precision():
            pooled = peer(on_device(photos(count, 224, 224)).permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
        return [torch.nn.functional.normalize(pooled.float()).cpu().numpy()]

    def ours(count):
        return [siglip(is_small).embed(photos(count, 224, 224))]

    return Case("a crop", 256, correlation, 0.99, ours, plain)


def _samples(count):
    images = photos(count, SIDE, SIDE)
    return [TrainingSample(image, image[..., 0] > image[..., 1], np.ones((SIDE, SIDE), bool)) for image in images]


def segmenter_masks(is_small):
    size = (504, 112) if is_small else (504, 392)
    weights = save(models.seeded(segmenter.Decoder).state_dict())

    def ours(count):
        return [segmenter.Segmenter(weights)(each, *size).astype(float) for each in photos(count, *size)]

    return Case(f"a photo of {size}", 32, within(0), 0.95, ours)


def segmenter_training(is_small):
    """Dropout draws other numbers on each device, so only the IoU that it reaches is compared."""
    samples = _samples(8 if is_small else 64)

    def ours(count):
        return [[segmenter.train(backbone(), samples, seed)[1]] for seed in range(count)]

    return Case(f"a training on {len(samples)} views", 2, within(0.1), 1, ours)


def head_training(is_small):
    random, steps = np.random.default_rng(0), 30 if is_small else 300
    targets = (random.random((4096, 1)) < 0.2).astype(np.int8)
    features = (random.normal(size=(4096, 384)) + targets * random.normal(size=384)).astype(np.float16)
    samples = Samples(features, targets, np.zeros((4096, 1, 4), np.float32))

    def ours(count):
        return [train_head(samples, seed, steps).predict(np.float32(features[None, :256]))[0] for seed in range(count)]

    return Case(f"a training of {steps} steps", 2, correlation, 0.95, ours)


def rendering(is_small):
    random, (width, height) = np.random.default_rng(0), (80, 60) if is_small else (800, 600)
    heights = cv2.resize(random.uniform(0, 30, (40, 40)).astype(np.float32), (1000, 1000))
    colors = np.dstack([photo(0, 1000, 1000), np.full((1000, 1000), 255, np.uint8)])
    triangles = random.uniform((0, 0, 30), (1000, 1000, 50), (5000, 1, 3)) + random.normal(0, 5, (5000, 3, 3))
    scene = Patch(heights, 0, 1000, 1), Patch(colors, 0, 1000, 1), Mesh(triangles, np.arange(1, 5001))
    renderer = cache(lambda is_served: Renderer(*scene, device=best_device().type))
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [0.9 * width, width / 2, height / 2], width, height)
    angles = random.uniform(0, (360, 45), (500, 2))
    rotations = NADIR @ Rotation.from_euler("ZX", angles, degrees=True).inv().as_matrix()
    centers = random.uniform((300, 300, 120), (700, 700, 200), (len(angles), 3))

    class Rendering(Case):
        def result(self, count):
            """The views stay on the device while they are timed. A step is 5 cm, 8 levels of colour, or an id."""
            views = self.ours(count).to_host()
            return np.stack([views.depth / 0.05, views.color[..., 0] / 8, 2 * views.ids])

    def ours(count):
        return renderer(hosting.is_attached()).render(
            camera, rotations[:count], centers[:count], ["color", "depth", "ids"]
        )

    return Rendering(f"a view of {width, height}", len(angles), within(1), 0.995, ours)


CASES = {
    "mutual matches": mutual_matches,
    "nearest neighbours": nearest_neighbours,
    "ALIKED": aliked_keypoints,
    "XFeat": xfeat_keypoints,
    "LightGlue": lightglue_matches,
    "LighterGlue": lighterglue_matches,
    "DINOv2": dinov2_patches,
    "DINOv2 in windows": partial(dinov2_patches, in_windows=True),
    "OWL-ViT": owl_boxes,
    "DETR": detr_boxes,
    "SigLIP": siglip_embeddings,
    "segmenter": segmenter_masks,
    "segmenter training": segmenter_training,
    "detection head training": head_training,
    "renderer": rendering,
}
