"""What tensor functions and methods do to devices and shapes."""

from gpulint.libraries.words import words

SIZED_FACTORIES = words("zeros ones empty rand randn")
"""Take the size as their positional arguments."""
SIZE_POSITION = {"full": 0, "randint": -1}
VECTOR_FACTORIES = words(
    "arange range linspace logspace eye randperm hann_window hamming_window blackman_window bartlett_window "
    "kaiser_window tril_indices triu_indices"
)
DATA_FACTORIES = words("tensor as_tensor")
DEVICE_EXACT_FACTORIES = words("zeros ones empty full eye tensor as_tensor")
"""Give the same values whether made on a device or moved there."""

ARRAY_MAKERS = words("zeros ones full eye arange linspace normal uniform random rand randn")
"""NumPy functions that never return an integer, which a legacy constructor would take for a size."""
LEGACY_DTYPES = {
    "FloatTensor": "float32",
    "DoubleTensor": "float64",
    "HalfTensor": "float16",
    "BFloat16Tensor": "bfloat16",
    "LongTensor": "int64",
    "IntTensor": "int32",
    "ShortTensor": "int16",
    "CharTensor": "int8",
    "ByteTensor": "uint8",
    "BoolTensor": "bool",
}

RANDOM_FILLS = words("normal_ uniform_ bernoulli_ random_ exponential_ geometric_ cauchy_ log_normal_")
INITIALISERS = words(
    "trunc_normal_ xavier_normal_ xavier_uniform_ kaiming_normal_ kaiming_uniform_ orthogonal_ sparse_ normal uniform "
    "xavier_normal xavier_uniform kaiming_normal kaiming_uniform orthogonal reset_parameters"
)
DRAWS = (
    RANDOM_FILLS
    | INITIALISERS
    | words("bernoulli multinomial poisson rand_like randn_like randint_like dropout gumbel_softmax sample rsample")
)
"""These take random numbers from the stream of the device that their tensor is on."""

SAME_SHAPE = words(
    "float double half long int bool byte bfloat16 short contiguous clone detach detach_ requires_grad_ abs neg exp "
    "log log2 log10 log1p expm1 sqrt rsqrt square sin cos tan tanh sigmoid relu gelu silu elu leaky_relu softplus "
    "softmax log_softmax dropout floor ceil round sign erf reciprocal cumsum cumprod flip roll tril triu tril_ triu_ "
    "clamp clamp_ clamp_min clamp_max clip nan_to_num normalize zero_ fill_ normal_ uniform_ bernoulli_ random_ "
    "bernoulli isnan isinf isfinite logical_not fill_diagonal_ copy_"
)
MAY_RETURN_SELF = words("float contiguous")
"""They make no copy of a tensor that is as they ask, which a new weight mostly is."""
WITH_DIMENSIONS = words(
    "view reshape view_as reshape_as unsqueeze unsqueeze_ expand expand_as repeat tile flatten unflatten permute "
    "transpose transpose_ t unfold narrow diag diag_embed one_hot nonzero argsort interpolate resize_ resize_as_ "
    "max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool2d pixel_shuffle movedim multinomial inverse "
    "repeat_interleave pad rearrange"
)
REDUCTIONS = words("sum mean norm prod std var any all argmax argmin amax amin logsumexp squeeze count_nonzero")
SPLITTERS = words("chunk split unbind tensor_split")
JOINERS = words("cat concat concatenate stack hstack vstack meshgrid")
"""Take a list."""
PAIR_RESULTS = words("topk sort")
COMPARISONS = words("eq ne lt le gt ge")
ELEMENTWISE = words(
    "add sub mul div pow add_ sub_ mul_ div_ pow_ eq ne lt le gt ge where maximum minimum logical_and logical_or "
    "true_divide floor_divide remainder fmod atan2 lerp addcmul addcdiv addcmul_ addcdiv_"
)
"""Accept a 0-dim CPU operand beside GPU ones."""
NUMBER_MAY_LEAD = words("add sub mul div pow true_divide floor_divide remainder")
"""As functions, they also take a plain number first."""
SAME_DEVICE = words(
    "cat concat concatenate stack hstack vstack matmul mm bmm mv dot addmm baddbmm einsum outer cross cdist kron "
    "tensordot gather index_select scatter scatter_ scatter_add scatter_add_ index_add index_add_ index_fill "
    "index_fill_ index_copy_ masked_fill masked_fill_ masked_select masked_scatter masked_scatter_ linear bilinear "
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d embedding grid_sample layer_norm "
    "batch_norm group_norm cosine_similarity pairwise_distance scaled_dot_product_attention stft istft bucketize "
    "searchsorted isin"
)
"""Refuse any CPU operand beside GPU ones."""
ELEMENTWISE_LOSSES = words("l1_loss binary_cross_entropy_with_logits")
"""They are composed of elementwise operations, so they take a CPU tensor without dimensions."""
LOSS_FUNCTIONS = words(
    "cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy "
    "binary_cross_entropy_with_logits kl_div margin_ranking_loss triplet_margin_loss cosine_embedding_loss"
)
LIKE_FACTORIES = words("zeros_like ones_like empty_like full_like rand_like randn_like randint_like")
NEW_METHODS = words("new new_zeros new_ones new_full new_empty new_tensor")
SIZE_METHODS = words("size dim numel nelement ndimension stride")
SIZE_ATTRIBUTES = words("shape ndim")
METADATA = SIZE_ATTRIBUTES | words("dtype requires_grad layout")
"""Attributes that are the same on any device."""
KIND_METHODS = words("is_tensor is_floating_point is_complex")
KIND_TESTS = {f"torch.{name}" for name in KIND_METHODS} | {"numpy.isscalar"}
VIEWS = words("view view_as detach unsqueeze squeeze")
"""Their result always shares the storage."""
TO_HOST = words("item tolist numpy")

TENSOR_METHODS = (
    SAME_SHAPE | WITH_DIMENSIONS | REDUCTIONS | SPLITTERS | PAIR_RESULTS | ELEMENTWISE | SAME_DEVICE | NEW_METHODS
) | words("max min type type_as")
TENSOR_ONLY_METHODS = NEW_METHODS | words(
    "size dim numel view view_as unsqueeze unsqueeze_ expand_as permute contiguous detach long chunk unbind "
    "masked_fill masked_fill_ index_select type_as sigmoid softmax log_softmax clamp pow mm bmm matmul t unfold "
    "narrow topk get_device mul mul_ add_ div_ sub_ ne eq gt lt ge le abs exp sqrt tanh relu scatter_ expand "
    "zero_ fill_ normal_ uniform_"
)
"""NumPy arrays, containers and modules have none of these, so a value that answers one is a tensor."""
NEEDS_DIMENSIONS = WITH_DIMENSIONS | SPLITTERS | PAIR_RESULTS | SAME_DEVICE | words("size softmax log_softmax")


FACTORIES = SIZED_FACTORIES | VECTOR_FACTORIES | DATA_FACTORIES | {*SIZE_POSITION}
UNDRAWN_FACTORIES = (
    DEVICE_EXACT_FACTORIES
    | (VECTOR_FACTORIES - {"randperm"})
    | words("zeros_like ones_like empty_like full_like new_zeros new_ones new_full new_empty new_tensor")
)
"""These take no random numbers."""
