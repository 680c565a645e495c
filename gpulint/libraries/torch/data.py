"""`torch.utils.data`, and what divides the data for it."""

from gpulint.libraries.words import words

LOADER = "torch.utils.data.DataLoader"
DISTRIBUTED_SAMPLER = "torch.utils.data.DistributedSampler"
RANDOM_SAMPLERS = words("RandomSampler WeightedRandomSampler", "torch.utils.data.")
LOCAL_SAMPLERS = RANDOM_SAMPLERS | {"torch.utils.data.SequentialSampler"}
BATCH_SAMPLER = "torch.utils.data.BatchSampler"
INDEXED_DATASETS = words("TensorDataset Subset ConcatDataset", "torch.utils.data.")
ITERABLE_DATASET = "torch.utils.data.IterableDataset"
SAMPLER = "torch.utils.data.Sampler"
NODE_SPLITTER = "datasets.distributed.split_dataset_by_node"
