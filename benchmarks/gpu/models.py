"""The published architectures with seeded random weights, which take as long to run as the trained ones."""

import os
from types import SimpleNamespace

import kornia.feature
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from urbanloc.vision.detection import vocabulary
from urbanloc.vision.models.weights import ALIKED, DINOV2, LIGHTERGLUE, LIGHTGLUE, XFEAT


def seeded(make, *arguments, **options):
    torch.manual_seed(0)
    return make(*arguments, **options).eval()


def dinov2():
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    return seeded(transformers.Dinov2Model, config)


def xfeat():
    network = seeded(kornia.feature.XFeat).net
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):  # With PyTorch's smaller default weights, it finds no keypoint.
            torch.nn.init.kaiming_normal_(layer.weight)
    return network


def provide_weights(folder):
    """Point URBANLOC_MODELS at `folder`. The keypoint models keep their own weights, if that variable had them."""
    lighter = kornia.feature.LightGlue.features["xfeat"] | {"weights": None}
    states = {
        ALIKED: lambda: seeded(kornia.feature.ALIKED, "aliked-n16rot").state_dict(),
        LIGHTGLUE: lambda: seeded(kornia.feature.LightGlue, None, input_dim=128).state_dict(),
        XFEAT: lambda: xfeat().state_dict(),
        LIGHTERGLUE: lambda: seeded(kornia.feature.LightGlue, None, **lighter).state_dict(prefix="matcher."),
    }
    for weights, state in states.items():
        if trained := weights.local():
            (folder / weights.name).symlink_to(trained.absolute())
        else:
            torch.save(state(), folder / weights.name)
    transformers.logging.disable_progress_bar()
    dinov2().save_pretrained(folder / DINOV2.name)
    os.environ["URBANLOC_MODELS"] = str(folder)


def tokenizer(longest):
    """It knows each word of our prompts and captions."""
    splitter = pre_tokenizers.Whitespace()
    words = {
        word
        for word, _ in splitter.pre_tokenize_str(f"{vocabulary.PHRASES} {vocabulary.CAPTIONS} {vocabulary.DISTRACTORS}")
    }
    inner = Tokenizer(models.WordLevel({word: id for id, word in enumerate(["PAD", "UNK", *sorted(words)])}, "UNK"))
    inner.pre_tokenizer = splitter
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="PAD", model_max_length=longest)


def as_weights(make_model, processor):
    """Stands in for `Weights`, and makes the model anew for each caller."""
    return SimpleNamespace(pretrained=lambda kind: make_model() if kind.startswith("AutoModel") else processor)


def _towers(is_small):
    depth = {"num_hidden_layers": 1 if is_small else 12}
    return {"vision_config": depth, "text_config": depth | {"vocab_size": 1000, "bos_token_id": 0, "eos_token_id": 0}}


def owl_vit(is_small):
    def make():
        model = seeded(transformers.OwlViTForObjectDetection, transformers.OwlViTConfig(**_towers(is_small)))
        for head in (model.class_head, model.box_head):  # As transformers fills them, every output is 0 or 1.
            for layer in head.modules():
                getattr(layer, "reset_parameters", lambda: None)()
        return model

    return as_weights(
        make, SimpleNamespace(tokenizer=tokenizer(16), image_processor=transformers.OwlViTImageProcessor())
    )


def siglip(is_small):
    return as_weights(
        lambda: seeded(transformers.SiglipModel, transformers.SiglipConfig(**_towers(is_small))), tokenizer(64)
    )


def detr(is_small):
    resnet = transformers.ResNetConfig(depths=[1] * 4 if is_small else [3, 4, 6, 3], out_indices=[4])
    depth = 1 if is_small else 6
    config = transformers.DetrConfig(backbone_config=resnet, encoder_layers=depth, decoder_layers=depth)
    size = {"size": {"shortest_edge": 192, "longest_edge": 256}} if is_small else {}
    return as_weights(
        lambda: seeded(transformers.DetrForObjectDetection, config), transformers.DetrImageProcessor(**size)
    )
