"""Hugging Face's transformers."""

from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.words import words

SAVER = "save_pretrained"
WEIGHT_OPTIONS = words("state_dict safe_serialization max_shard_size")
"""Only a model's `save_pretrained` has a use for these."""
SAVES_ON_ONE_RANK_SINCE = "5.0"
REMOVED_BY_5 = words("transformers.AdamW transformers.optimization.AdamW transformers.deepspeed")
TRAINER_ARGUMENT_REMOVED_BY_5 = "tokenizer"

SAVE_ON_EVERY_RANK = words("peft diffusers")
"""Their own `save_pretrained` does not look at the rank."""

TRAINER = "transformers.Trainer"
ARGUMENTS = "transformers.TrainingArguments"
STATE = "transformers.TrainerState"
TRL_METHODS = words("SFT DPO GRPO KTO RLOO Reward ORPO CPO BCO GKD OnlineDPO")
TRAINERS = frozenset(
    {
        *(TRAINER, "transformers.Seq2SeqTrainer", "sentence_transformers.SentenceTransformerTrainer"),
        *(f"trl.{each}Trainer" for each in TRL_METHODS),
    }
)
"""`Trainer`, and the libraries' classes that extend it."""
ARGUMENT_CLASSES = frozenset(
    {ARGUMENTS, "transformers.Seq2SeqTrainingArguments", *(f"trl.{each}Config" for each in TRL_METHODS)}
)
ARGUMENT_MAKERS = words("TrainingArguments Seq2SeqTrainingArguments parse_args_into_dataclasses")
"""From their call on, `from_pretrained` knows of DeepSpeed's settings."""
ARGUMENT_PARSERS = words("HfArgumentParser TrlParser")
FORGET_DEEPSPEED = "unset_hf_deepspeed_config"
OBJECTS = frozenset({TRAINER, ARGUMENTS, STATE})

TRAINER_COLLECTIVES = {"train": "all_reduce", "evaluate": "all_gather", "predict": "all_gather"}
LOOPS = {
    "train": ("_inner_training_loop",),
    "evaluate": ("evaluation_loop", "prediction_loop"),
    "predict": ("evaluation_loop", "prediction_loop"),
}
"""Where each of them communicates. A subclass may replace that."""
STARTS_TRAINING = words("train hyperparameter_search")
TRAINER_SAVERS = words("save_model push_to_hub")
"""They gather the weights if those are sharded."""
RANKS = {"process_index": RankScope.GLOBAL, "local_process_index": RankScope.LOCAL, "local_rank": RankScope.LOCAL}
MAIN_TESTS = {
    ARGUMENTS: {"should_save": RankScope.GLOBAL, "should_log": RankScope.UNKNOWN},
    STATE: {"is_world_process_zero": RankScope.GLOBAL, "is_local_process_zero": RankScope.LOCAL},
}
"""The `Trainer` has the state's as methods."""
FOR_SEVERAL_RANKS = words("ddp_find_unused_parameters ddp_backend ddp_timeout ddp_bucket_cap_mb fsdp deepspeed")
"""Arguments that mean nothing to one process."""

CHECKPOINTING = ("gradient_checkpointing", "activation_checkpointing")
"""An argument, old and new. With `_kwargs` each names its options, and with `_enable` a model's method."""

LOADER_MAKER = "get_train_dataloader"
SAMPLER_MAKER = "_get_train_sampler"
PREPARES_LOADERS_SINCE = "4.31"
"""Before, the sampler did the sharding."""

ADAPTER_MAKER = "peft.get_peft_model"
ADAPTER_MODELS = ("PeftModel", "PeftMixedModel")
"""Prefixes of peft's classes that are given a loaded model. They use a `device_map` only if that is offloaded."""
NO_MODELS = ("Tokenizer", "TokenizerFast", "Processor", "ProcessorFast", "ProcessorPil", "Extractor", "Config")
"""Endings of the classes that have a `from_pretrained` and no weights to place."""
TENSOR_FORMAT = "return_tensors"
"""The keyword of a tokenizer's or processor's call. Its result does not follow any module to the GPU."""
SPREADING_MAPS = words("auto balanced balanced_low_0 sequential")
GIVEN_WRAPPER = words("compute_loss training_step")
"""The methods of a `Trainer` whose first argument, on several GPUs, is the wrapper around its model."""
