"""DataParallel and DistributedDataParallel."""

from gpulint.libraries.strategy import Strategy
from gpulint.libraries.torch.layers import MODULE_API
from gpulint.libraries.words import words

DATA_PARALLEL = Strategy(
    name="DataParallel",
    members=MODULE_API
    | words("module device_ids output_device dim src_device_obj replicate scatter parallel_apply gather"),
    splits_batch=True,
    prefixes_keys=True,
    takes_device_ids=True,
)
_DDP_PUBLIC = words(
    "module device_ids output_device dim device device_type process_group device_mesh no_sync join join_hook "
    "join_device join_process_group register_comm_hook reducer logger broadcast_buffers find_unused_parameters "
    "static_graph require_backward_grad_sync require_forward_param_sync gradient_as_bucket_view bucket_bytes_cap "
    "parameters_to_ignore is_multi_device_module scatter gather to_kwargs will_sync_module_buffers batched_grad_copy "
    "broadcast_bucket_size bucket_bytes_cap_default bucket_bytes_cap_list buffer_hook forward_sync_buffers "
    "mixed_precision modules_buffers named_module_buffers skip_all_reduce_unused_params "
    "use_side_stream_for_tensor_copies"
)
_DDP_PRIVATE = words(
    "abc_impl accum_grad_hooks active_ddp_module assign_modules_buffers authoritative_rank bucket_config "
    "build_debug_param_to_name_mapping build_params_for_reducer check_and_sync_module_buffers check_comm_hook "
    "check_default_group check_global_requires_backward_grad_sync check_reducer_finalized check_sync_bufs_post_fwd "
    "check_sync_bufs_pre_fwd clear_grad_buffer comm_hooks ddp_init_helper ddp_sink_clone default_broadcast_coalesced "
    "delay_all_reduce_all_params delay_all_reduce_params delay_grad_buffer delay_grad_views delayed_all_reduce_hook "
    "distributed_broadcast_coalesced distributed_rank find_common_rank fire_reducer_autograd_hook "
    "get_active_ddp_module get_data_parallel_params get_ddp_logging_data get_parameters has_rebuilt_buckets "
    "inside_ddp_forward lazy_init lazy_init_ran log_and_throw match_all_reduce_for_bwd_pass "
    "match_unused_params_allreduce module_parameters module_wait_for_copy_hook mp_stream "
    "passing_sync_batchnorm_handle post_forward pre_forward rebuild_buckets register_accum_grad_hook "
    "register_buffer_comm_hook register_builtin_comm_hook register_delay_all_reduce_hook register_fused_optim "
    "remove_autograd_hooks root_copy_hook run_ddp_forward set_ddp_runtime_logging_sample_rate set_ddp_sink_clone "
    "set_params_and_buffers_to_ignore_for_model set_sparse_metadata set_static_graph setup_in_backward_optimizers "
    "static_graph_delay_allreduce_enqueued submodule_to_event sync_buffers sync_final_model sync_module_buffers "
    "join_config sync_params update_process_group use_python_reducer",
    "_",
)
DDP = Strategy(
    name="DistributedDataParallel",
    members=MODULE_API | _DDP_PUBLIC | _DDP_PRIVATE,
    prefixes_keys=True,
    syncs_buffers=True,
    needs_every_gradient=True,
    takes_device_ids=True,
)
BUFFER_SWITCHES = {"broadcast_buffers": 4, "forward_sync_buffers": None}
"""DDP's arguments that turn the broadcast of buffers off, with their positions. PyTorch 2.13 added the second."""
UNSYNCED_BLOCKS = words("no_sync no_backward_sync join Join join_uneven_inputs")
"""In these `with` blocks, ranks need not run the same passes of a wrapped model."""
NO_SYNC = "no_sync"
