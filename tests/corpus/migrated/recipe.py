"""What it takes to train a program for a few steps, and makers of tiny data."""

from dataclasses import dataclass, field


@dataclass
class Recipe:
    arguments: str
    saves: str
    """A pattern, from the entry's folder, for a file that the run must leave. Empty if the program saves nothing."""
    substitutions: list[tuple[str, str, str]] = field(default_factory=list)
    """The file, from the repository's root, the old text and the new. They are made before the conversion."""
    imports: str = ""
    """A folder, from the repository's root, that the program expects to be installed."""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def write_image(path, size=32, classes=None):
    """Coloured noise, or a mask with this many classes."""
    import numpy as np
    from PIL import Image

    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(f"{path.parent.name}/{path.name}".encode()))
    shape = (size, size) if classes else (size, size, 3)
    Image.fromarray(random.integers(classes or 256, size=shape, dtype=np.uint8)).save(path)
