"""The three global random streams of a program: what seeds each, and what draws from it."""

from gpulint.libraries.words import words

GPU_SEEDERS = words("torch.cuda.manual_seed torch.cuda.manual_seed_all")
TORCH_SEEDERS = GPU_SEEDERS | words("torch.manual_seed torch.random.manual_seed")
CHANCE_SEEDERS = words("torch.seed torch.random.seed torch.cuda.seed torch.cuda.seed_all")
"""Each process picks a seed of its own."""
SEED_ALL_STREAMS = words("lightning.seed_everything accelerate.set_seed transformers.set_seed")
NUMPY_SEEDER = "numpy.random.seed"
PYTHON_SEEDER = "random.seed"
GENERATOR_SEEDERS = words("manual_seed seed RandomState default_rng Random")
"""The last names of calls that start any stream from a number."""
REORDERINGS = words("shuffle randperm permutation")
HOST_PICKS = words("random randint randrange choice choices sample rand")
"""The last names of calls that put items in a random order, and of those that pick some."""
TORCH_NOISE = words("randn randn_like", "torch.")
TORCH_DRAWS = TORCH_NOISE | words("rand rand_like randint randperm", "torch.")
NUMPY_DRAWS = words("rand random randint uniform choice permutation", "numpy.random.")
PYTHON_DRAWS = words("random randint randrange uniform", "random.")
WHOLE_DRAWS = words("random.randint random.randrange numpy.random.randint")
SHUFFLES = {"numpy.random.shuffle": NUMPY_SEEDER, "random.shuffle": PYTHON_SEEDER}
SPLITTER = "train_test_split"
"""scikit-learn's function, and the method of Hugging Face's data sets. Both draw from NumPy's stream."""
SPLITTING_FUNCTION = f"sklearn.model_selection.{SPLITTER}"
SPLITTING_PACKAGE = "datasets"
SPLITTING_OPTIONS = words(
    "test_size train_size stratify_by_column keep_in_memory load_from_cache_file writer_batch_size"
)
"""The keywords of that package's method that leave the split to chance."""
FIX_A_SPLIT = words("random_state seed generator shuffle")
