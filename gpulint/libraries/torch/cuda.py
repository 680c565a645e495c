"""`torch.cuda`, and how devices are named."""

from gpulint.libraries.words import words

MASK_VARIABLE = "CUDA_VISIBLE_DEVICES"
NVML_VARIABLE = "PYTORCH_NVML_BASED_CUDA_CHECK"
"""With it set, `is_available` does not start CUDA."""

CUDA_STARTERS = words(
    "current_device init set_device synchronize get_device_name get_device_properties "
    "get_device_capability mem_get_info current_stream Stream is_bf16_supported",
    "torch.cuda.",
)
"""After any of these, the mask is no longer read."""
CURRENT_DEVICE_USERS = words("current_device synchronize Stream current_stream", "torch.cuda.")
DEVICE_QUESTIONS = words(
    "get_device_name get_device_properties get_device_capability mem_get_info memory_allocated max_memory_allocated "
    "memory_reserved max_memory_reserved memory_stats memory_summary utilization",
    "torch.cuda.",
)
"""They take a device, and put no tensor on it."""
DEVICE_SETTERS = words("torch.cuda.set_device torch.accelerator.set_device_index torch.accelerator.set_device_idx")
MESH_MAKERS = words("init_device_mesh DeviceMesh", "torch.distributed.")
"""They select the local rank's GPU."""
DEVICE_TYPES = words("cpu cuda mps meta xpu xla hpu npu mtia ipu ve hip lazy mlu musa vulkan opencl privateuseone")
