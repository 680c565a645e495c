"""Signs that something other than a wrapper keeps the ranks' weights together, or that they are meant to differ."""

from gpulint.libraries.words import words

AVERAGING_PACKAGES = words(
    "horovod deepspeed colossalai fairscale megatron bagua byteps hivemind torchft torchrec torch_xla ray mpi4py"
)
AVERAGING_WORDS = words(
    "fully_shard replicate parallelize_module distribute_module distribute_tensor pipelining PipelineStage "
    "PeriodicModelAverager PostLocalSGDOptimizer LocalSGD average_parameters parameters_to_vector "
    "require_backward_grad_sync register_post_accumulate_grad_hook Reducer "
    "all_to_all all_to_all_single all_to_all_single_autograd"
)
WEIGHT_WORDS = words("parameters named_parameters params param_groups state_dict")
