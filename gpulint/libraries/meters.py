"""Objects that add up what `update` is given, on this rank alone. Those of torchmetrics reduce by themselves."""

from gpulint.libraries.words import words

METERS = words("timm.utils.AverageMeter timm.utils.metrics.AverageMeter") | words(
    "BinaryAUROC BinaryAccuracy BinaryF1Score MulticlassAUROC MulticlassAccuracy MulticlassF1Score Mean "
    "MeanSquaredError Perplexity",
    "torcheval.metrics.",
)
METER = "timm.utils.AverageMeter"
"""Stands for all of them."""
TOTALS = ("avg", "sum")
