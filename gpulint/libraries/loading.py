"""What runs code that no import statement names."""

from gpulint.libraries.words import words

LOADERS = words(
    "import_module __import__ spec_from_file_location SourceFileLoader load_source run_path run_module exec "
    "walk_packages iter_modules resolve_name locate instantiate import_modules_from_strings LightningCLI"
)
"""By the last part of their name."""
DOTTED_LOADERS = (
    "torch.hub.load",
    "Config.fromfile",
    "hydra.utils.call",
    "hydra.utils.get_class",
    "hydra.utils.get_method",
)
"""By the end of their dotted name."""
