"""Trains digits.onnx and writes held_out.npz. Needs torch, onnx and scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (1998), from the UCI Machine Learning Repository, licensed under CC BY 4.0.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

DEMO_DIRECTORY = Path(__file__).parent
EPOCHS = 15
BATCH_SIZE = 64


def build_conv_block(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.BatchNorm2d(out_channels), nn.ReLU()
    )


def train_network(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    network = nn.Sequential(
        build_conv_block(1, 16),
        build_conv_block(16, 32),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(512, 10),
    )
    optimizer = torch.optim.AdamW(network.parameters(), lr=2e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    return nn.Sequential(network, nn.Softmax(dim=1)).eval()


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    pixels = (digits.images[:, np.newaxis] / 16).astype(np.float32)
    images, test_images, labels, test_labels = train_test_split(
        pixels, digits.target, test_size=0.2, random_state=0, stratify=digits.target
    )
    torch.onnx.export(
        train_network(torch.from_numpy(images), torch.from_numpy(labels)),
        (torch.from_numpy(images[:2]),),
        DEMO_DIRECTORY / "digits.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        dynamo=False,
    )
    np.savez_compressed(DEMO_DIRECTORY / "held_out.npz", images=test_images, labels=test_labels)


if __name__ == "__main__":
    main()
