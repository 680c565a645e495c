"""torchvision's data sets."""

from gpulint.libraries.words import words

DOWNLOADED_DATASETS = words(
    "CIFAR10 CIFAR100 MNIST FashionMNIST KMNIST SVHN STL10 CelebA Food101 Flowers102", "torchvision.datasets."
)
"""They read the folder `root`, their first argument, and fill it first if `download` is set."""
