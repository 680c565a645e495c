"""Stands in for torchvision's data sets, with a few images of noise."""

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

__all__ = ["CIFAR10", "CIFAR100", "MNIST"]


class Noise(Dataset):
    shape = (32, 32, 3)

    def __init__(self, root, train=True, transform=None, download=False):
        size = 32 if train else 16
        self.data = np.random.default_rng(size).integers(256, size=(size, *self.shape), dtype=np.uint8)
        # With two classes, a few steps give an accuracy above zero, and so a best checkpoint.
        self.targets = [index % 2 for index in range(size)]
        self.transform = transform

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        image = Image.fromarray(self.data[index])
        return self.transform(image) if self.transform else image, self.targets[index]


CIFAR10 = CIFAR100 = Noise


class MNIST(Noise):
    shape = (28, 28)
