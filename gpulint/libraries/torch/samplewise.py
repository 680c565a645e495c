"""The operations and layers that can treat each sample of a batch on its own, by what they do to its dimensions."""

from gpulint.libraries.words import words

POINTWISE = words(
    "relu relu6 leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid hardtanh softplus softsign sigmoid tanh "
    "logsigmoid exp expm1 log log1p log2 log10 sqrt rsqrt square abs neg sign sin cos erf floor ceil round reciprocal "
    "nan_to_num logical_not isnan isfinite clone zeros_like ones_like full_like"
)
SAME_ELEMENTS = words("float double half bfloat16 long int bool contiguous detach")
"""These may return the tensor itself."""
BROADCASTING = words(
    "add sub mul div pow where maximum minimum clamp clip clamp_min clamp_max masked_fill lerp eq ne lt le gt ge "
    "logical_and logical_or"
)
ALONG_A_DIMENSION = {
    **dict.fromkeys(words("softmax log_softmax cumsum cumprod"), (0, None)),
    "normalize": (1, 1),
    "glu": (0, -1),
}
"""The position of `dim` after the tensor, and its default."""
REDUCTIONS = {**dict.fromkeys(words("sum mean prod amax amin argmax argmin logsumexp any all max min"), 0), "norm": 1}
"""The position of `dim` after the tensor. `keepdim` follows it."""
SPREADS = words("std var")
SPATIAL_FUNCTIONS = {
    f"{kind}{count}d": count + 2
    for kind in words("max_pool avg_pool adaptive_max_pool adaptive_avg_pool conv conv_transpose")
    for count in (1, 2, 3)
}
"""The number of dimensions of a batch. With one less, they take the input for a single sample."""
BATCH_ONLY_FUNCTIONS = words("interpolate upsample group_norm")
DROPOUT_FUNCTIONS = words("dropout dropout1d dropout2d dropout3d alpha_dropout")
FILLED = words("zeros ones full")
RANDOM = words("rand randn randint")
RANGES = words("arange linspace")
PACKING = words(
    "contiguous linear matmul mm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
)
"""Whatever they are given, their result is contiguous or channels-last."""
KEEP_PACKING = (
    POINTWISE
    | SAME_ELEMENTS
    | BATCH_ONLY_FUNCTIONS
    | SPREADS
    | {*ALONG_A_DIMENSION, *REDUCTIONS, *SPATIAL_FUNCTIONS, "to", "cuda", "type_as", "pad"}
)
"""Their result is so if their input is."""
REGROUPING = words("view reshape flatten squeeze unsqueeze")
SAME_RANK = (
    POINTWISE
    | SAME_ELEMENTS
    | words("tensor as_tensor from_numpy FloatTensor LongTensor Tensor array asarray astype list tolist numpy")
    | words("to cuda cpu type cumsum clamp clip pow rand_like randn_like stack")
)
"""Their result has as many dimensions as their first argument."""
FLAT = RANGES | words("range randperm logspace ravel")
"""Their result has one dimension."""

PACKING_LAYERS = words("Linear Embedding Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d")
POINTWISE_LAYERS = words(
    "ReLU ReLU6 LeakyReLU ELU SELU CELU GELU SiLU Mish Hardswish Hardsigmoid Hardtanh Softplus Softsign Sigmoid Tanh "
    "LogSigmoid Identity"
)
DROPOUT_LAYERS = words("Dropout Dropout1d Dropout2d Dropout3d AlphaDropout")
SPATIAL_LAYERS = {
    **{
        f"{kind}{count}d": count + 2
        for kind in words(
            "Conv ConvTranspose MaxPool AvgPool AdaptiveMaxPool AdaptiveAvgPool InstanceNorm ReflectionPad "
            "ReplicationPad ZeroPad ConstantPad"
        )
        for count in (1, 2, 3)
    },
    "PixelShuffle": 4,
    "PixelUnshuffle": 4,
}
BATCH_ONLY_LAYERS = words(
    "BatchNorm1d BatchNorm2d BatchNorm3d GroupNorm Upsample UpsamplingNearest2d UpsamplingBilinear2d"
)
"""They always take dimension 0 for the batch."""

HOOKS = words(
    "register_forward_hook register_forward_pre_hook register_backward_hook register_full_backward_hook "
    "register_full_backward_pre_hook register_module_forward_hook register_module_forward_pre_hook "
    "register_parametrization"
)
PER_THREAD = words(
    "vmap jvp vjp hvp vhp jacobian hessian jacfwd jacrev linearize grad_and_value functional_call functionalize "
    "dual_level make_fx FlopCounterMode FakeTensorMode TorchDispatchMode TorchFunctionMode saved_tensors_hooks "
    "save_on_cpu"
)
"""Transforms and modes that hold only in the thread that enters them."""
HALF_PRECISION = words(
    "autocast amp GradScaler half float16 bfloat16 HalfTensor BFloat16Tensor fp16 bf16 mixed_precision "
    "set_autocast_enabled 16-mixed 16-true bf16-mixed bf16-true"
)
"""Words and strings that may turn it on."""
ENDS_GRADIENT = words(
    "detach detach_ data no_grad inference_mode set_grad_enabled item numpy tolist argmax argmin long int bool size "
    "shape device dtype len tensor zeros_like ones_like rand_like randn_like full_like new_zeros new_ones"
)
"""No gradient reaches what these are applied to."""
