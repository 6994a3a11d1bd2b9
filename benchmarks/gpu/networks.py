"""The suite's eight architectures with random weights, in plain PyTorch: they need no download."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class SqueezeExcitation(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x).sigmoid()


class ChannelsLast(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def build_conv_block(
    c_in: int,
    c_out: int,
    size: int,
    stride: int = 1,
    activation: Activation = nn.Identity,
    **options,
) -> nn.Module:
    weights = nn.Conv2d(c_in, c_out, size, stride, size // 2, bias=False, **options)
    return nn.Sequential(weights, nn.BatchNorm2d(c_out, momentum=None), activation())


def build_classifier(layers: list[nn.Module], width: int, *norm: nn.Module) -> nn.Module:
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), *norm, nn.Linear(width, 1000)]
    return nn.Sequential(*layers, *head)


def build_resnet(depths: list[int], expansion: int) -> nn.Module:
    layers, c_in = [build_conv_block(3, 64, 7, 2, nn.ReLU), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        c_out = width * expansion
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            if expansion == 1:
                body = [
                    build_conv_block(c_in, width, 3, stride, nn.ReLU),
                    build_conv_block(width, width, 3),
                ]
            else:
                body = [build_conv_block(c_in, width, 1, 1, nn.ReLU)]
                body += [
                    build_conv_block(width, width, 3, stride, nn.ReLU),
                    build_conv_block(width, c_out, 1),
                ]
            shortcut = None if c_in == c_out else build_conv_block(c_in, c_out, 1, stride)
            layers += [Residual(*body, shortcut=shortcut), nn.ReLU()]
            c_in = c_out
    return build_classifier(layers, c_in)


def build_mobilenet(
    stages: list[tuple[int, int, int, int]], activation: Activation, has_se: bool
) -> nn.Module:
    """Each stage is (output channels, block count, stride, kernel size)."""
    layers, c_in = [build_conv_block(3, 32, 3, 2, activation)], 32
    for stage, (c_out, depth, first_stride, size) in enumerate(stages):
        for stride in [first_stride, *[1] * (depth - 1)]:
            hidden = 6 * c_in if stage > 0 else c_in
            body = [build_conv_block(c_in, hidden, 1, 1, activation)] if stage > 0 else []
            body.append(build_conv_block(hidden, hidden, size, stride, activation, groups=hidden))
            if has_se:
                squeeze = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(hidden, c_in // 4, 1), activation()]
                body.append(SqueezeExcitation(*squeeze, nn.Conv2d(c_in // 4, hidden, 1)))
            body.append(build_conv_block(hidden, c_out, 1))
            layers.append((Residual if c_in == c_out else nn.Sequential)(*body))
            c_in = c_out
    return build_classifier([*layers, build_conv_block(c_in, 1280, 1, 1, activation)], 1280)


def build_feed_forward(width: int) -> list[nn.Module]:
    return [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]


def build_convnext() -> nn.Module:
    layers = [nn.Conv2d(3, 96, 4, 4), ChannelsLast(nn.LayerNorm(96))]
    for width, depth in (96, 3), (192, 3), (384, 9), (768, 3):
        if width > 96:
            layers += [ChannelsLast(nn.LayerNorm(width // 2)), nn.Conv2d(width // 2, width, 2, 2)]
        for _ in range(depth):
            depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
            layers.append(
                Residual(depthwise, ChannelsLast(nn.LayerNorm(width), *build_feed_forward(width)))
            )
    return build_classifier(layers, 768, nn.LayerNorm(768))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, is_pre_norm: bool) -> None:
        super().__init__()
        self.heads, self.is_pre_norm = heads, is_pre_norm
        self.qkv, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(*build_feed_forward(width))
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        def attend(y: Tensor) -> Tensor:
            qkv = self.qkv(y).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            attended = nn.functional.scaled_dot_product_attention(*qkv.unbind(), mask)
            return self.output(attended.transpose(1, 2).flatten(2))

        for norm, sublayer in zip(self.norms, (attend, self.feed_forward), strict=True):
            x = x + sublayer(norm(x)) if self.is_pre_norm else norm(x + sublayer(x))
        return x


class VisionTransformer(nn.Module):
    def __init__(self, width: int = 384) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.class_token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(197, width))
        self.layers = nn.Sequential(*(EncoderLayer(width, 6, True) for _ in range(12)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1000))

    def forward(self, image: Tensor) -> Tensor:
        x = self.patches(image).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.layers(x)[:, 0])


class TextEncoder(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.token_embedding, self.segment_embedding = (
            nn.Embedding(30522, width),
            nn.Embedding(2, width),
        )
        self.positions, self.norm = nn.Parameter(torch.randn(512, width)), nn.LayerNorm(width)
        self.layers = nn.ModuleList(EncoderLayer(width, 12, False) for _ in range(depth))

    def forward(self, token_ids: Tensor, mask: Tensor, segment_ids: Tensor) -> Tensor:
        x = self.norm(
            self.token_embedding(token_ids)
            + self.segment_embedding(segment_ids)
            + self.positions[: token_ids.shape[1]]
        )
        attention_mask = mask[:, None, None, :].bool()
        for layer in self.layers:
            x = layer(x, attention_mask)
        return x


_MOBILENET = [(16, 1, 1, 3), (24, 2, 2, 3), (32, 3, 2, 3), (64, 4, 2, 3)]
_MOBILENET += [(96, 3, 1, 3), (160, 3, 2, 3), (320, 1, 1, 3)]
_EFFICIENTNET = [(16, 1, 1, 3), (24, 2, 2, 3), (40, 2, 2, 5), (80, 3, 2, 3)]
_EFFICIENTNET += [(112, 3, 1, 5), (192, 4, 2, 5), (320, 1, 1, 3)]

# Keyed by the names in suite.SUITE.
NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "resnet18": lambda: build_resnet([2, 2, 2, 2], 1),
    "resnet50": lambda: build_resnet([3, 4, 6, 3], 4),
    "mobilenetv2": lambda: build_mobilenet(_MOBILENET, nn.ReLU6, has_se=False),
    "efficientnet": lambda: build_mobilenet(_EFFICIENTNET, nn.SiLU, has_se=True),
    "convnext": build_convnext,
    "vit": VisionTransformer,
    "minilm": lambda: TextEncoder(384, 6),
    "bert": lambda: TextEncoder(768, 12),
}


def build_network(name: str) -> nn.Module:
    torch.manual_seed(0)
    module = NETWORKS[name]().requires_grad_(False)
    # Calibrates the BatchNorm statistics; otherwise activations vanish.
    if any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules()):
        module(torch.randn(2, 3, 224, 224))
    return module.eval()
