import pytest

from urbanloc.vision.models import encoder


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "float32"])
def test_fast_layers_give_what_the_librarys_own_do(precision, monkeypatch):
    import torch
    import transformers

    has_int8 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not {"bfloat16": encoder.has_bfloat16(), "int8": has_int8, "float32": True}[precision]:
        pytest.skip(f"This processor has no {precision}")
    monkeypatch.setattr(encoder, "has_bfloat16", lambda: precision == "bfloat16")
    if precision == "float32":
        monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "DEFAULT")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(image_size=64, **sizes)).eval()
    pixels = torch.randn(3, 3, 64, 64)
    with torch.no_grad():
        expected = model(pixels).last_hidden_state
        encoder.accelerate(model.encoder, torch.device("cpu"))
        error = (model(pixels).last_hidden_state - expected).norm() / expected.norm()
    assert error < {"bfloat16": 0.01, "int8": 0.03, "float32": 1e-5}[precision]
