"""PyTorch's tensors and `torch.compile`. Without CUDA, the tensors stay on the CPU."""

import pytest
import tensmith

torch = pytest.importorskip("torch")

from tensmith.pytorch.backend import compile_graph  # noqa: E402
from torch import nn  # noqa: E402

aten = torch.ops.aten


@pytest.fixture
def device(gpu):
    torch.manual_seed(0)
    with torch.no_grad():
        yield "cuda" if gpu.target == "cuda" else "cpu"


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU())

    def forward(self, image):
        x = self.stem(image).flatten(2).unflatten(1, (2, 8)).transpose(2, 3).contiguous()
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)


def test_torch_compile_preserves_tensor_device(gpu, device):
    network = Network().eval().to(device)
    options = {} if device == "cuda" else {"target": gpu.target}
    compiled = torch.compile(network, backend=compile_graph, options=options)
    x = torch.randn(2, 3, 9, 9, device=device).transpose(2, 3)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for _ in range(2):
            torch.testing.assert_close(compiled(x), network(x), rtol=1e-4, atol=1e-5)
            network.stem[0].weight.mul_(2)


def test_call_is_ordered_with_pytorch_streams(gpu, device):
    if device != "cuda":
        pytest.skip("needs a CUDA device")
    layer = nn.Linear(512, 512)
    model = gpu.compile(torch.export.export(layer, (torch.zeros(512, 512),)))
    layer, x = layer.cuda(), torch.zeros(512, 512, device="cuda")
    torch.cuda.synchronize()
    for value in range(1, 5):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)
            y = model(x.fill_(value))
        y = torch.from_dlpack(y).clone()
        torch.testing.assert_close(y, layer(x), rtol=1e-4, atol=1e-4)


class AttentionForCuda(nn.Module):
    def forward(self, q, k, v, bias):
        return (
            aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)[0],
            aten._scaled_dot_product_efficient_attention(q, k, v, bias, False, scale=0.5)[0],
            aten._scaled_dot_product_cudnn_attention(q, k, v, bias, False)[0],
        )


class BatchNormForCuda(nn.BatchNorm2d):
    def forward(self, x):
        parameters = self.weight, self.bias, self.running_mean, self.running_var
        return aten.cudnn_batch_norm(x, *parameters, False, 0.1, self.eps)[0]


def test_cudnn_batch_norm_operator():
    layer, x = BatchNormForCuda(3).eval(), torch.randn(2, 3, 4, 4)
    layer.running_var.uniform_(1, 2), layer.running_mean.normal_()
    y = tensmith.compile(torch.export.export(layer, (x,)))(x)
    torch.testing.assert_close(torch.from_numpy(y), nn.BatchNorm2d.forward(layer, x))


def test_cuda_attention_operators():
    q, k, v, bias = torch.randn(4, 1, 2, 8, 8).clone().unbind()
    outputs = tensmith.compile(torch.export.export(AttentionForCuda(), (q, k, v, bias)))(
        q, k, v, bias
    )
    attend = nn.functional.scaled_dot_product_attention
    expected = (
        attend(q, k, v, is_causal=True),
        attend(q, k, v, bias, scale=0.5),
        attend(q, k, v, bias),
    )
    torch.testing.assert_close(tuple(map(torch.from_numpy, outputs)), expected)
