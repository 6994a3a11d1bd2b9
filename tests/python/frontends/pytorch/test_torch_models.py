"""Real architectures through torch.export and torch.compile, against eager PyTorch."""

import pytest
import suite

torch = pytest.importorskip("torch")

from support.torch_reference import assert_same, check_program  # noqa: E402
from tensmith.pytorch.backend import compile_graph  # noqa: E402
from tensmith.pytorch.reports import collect_reports  # noqa: E402
from torch import nn  # noqa: E402

pytestmark = pytest.mark.models


@pytest.mark.parametrize("name", suite.SUITE)
def test_suite_models_match_with_dynamic_sizes(name):
    model, auto = suite.SUITE[name], torch.export.Dim.AUTO
    if model.tokens:
        input_sets = [suite.create_token_inputs(*size) for size in ((2, 16), (1, 128), (3, 37))]
        dynamic = (({0: auto, 1: auto},) * 3,)
    else:
        input_sets = [suite.create_example_inputs(name, batch) for batch in (2, 1)]
        dynamic = ({0: auto},) if model.repository.startswith("timm/") else (({0: auto},),)
    tensors = [[torch.from_numpy(array) for array in inputs.values()] for inputs in input_sets]
    check_program(suite.load_pytorch_module(model).eval(), *tensors, dynamic=dynamic)


def create_faster_rcnn():
    detection = pytest.importorskip("torchvision.models.detection")
    from torchvision.ops import MultiScaleRoIAlign

    backbone = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU())
    backbone.out_channels = 16
    model = detection.FasterRCNN(
        backbone,
        min_size=48,
        max_size=96,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((8, 16),), ((0.5, 1.0),)),
        rpn_pre_nms_top_n_test=40,
        rpn_post_nms_top_n_test=12,
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(16 * 3 * 3, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
    )
    # With the default initialization, rounding would decide the order of the proposals.
    for parameter in model.rpn.head.parameters():
        nn.init.normal_(parameter, std=0.2)
    return model, [[torch.rand(3, 48, 64)], [torch.rand(3, 72, 56)]]


def create_transformer(model_name, **settings):
    model_class = getattr(pytest.importorskip("transformers"), model_name)
    sizes = {"vocab_size": 100, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    model = model_class(model_class.config_class(**sizes | settings))
    return model, [torch.randint(4, 100, (2, 16)), torch.randint(4, 100, (3, 27))]


SMALL_MODELS = {
    "faster_rcnn": create_faster_rcnn,
    "longformer": lambda: create_transformer(
        "LongformerModel", num_hidden_layers=1, num_attention_heads=2, attention_window=8
    ),
    "fnet": lambda: create_transformer("FNetModel"),
    "llama4": lambda: create_transformer(
        "Llama4ForCausalLM",
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=8,
        intermediate_size_mlp=48,
        num_local_experts=4,
        no_rope_layer_interval=2,
        attention_chunk_size=8,
        use_cache=False,
    ),
}


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_small_models_match_eager_under_torch_compile(name):
    torch.compiler.reset()
    torch.manual_seed(0)
    model, inputs = SMALL_MODELS[name]()
    compiled = torch.compile(model.eval(), backend=compile_graph)
    with torch.no_grad(), collect_reports() as reports:
        for example in inputs:
            assert_same(compiled(example), model(example))
    fallbacks = [fallback for report in reports for fallback in report.fallbacks]
    assert not [fallback for fallback in fallbacks if fallback.reason.is_error]
    assert sum(len(report.compiled_operators) for report in reports) > 2 * len(fallbacks)
