"""What `torch.nn`'s classes hold and return."""

import re

from gpulint.libraries.words import words

RECURRENT = words("RNN LSTM GRU")
TIME_MAJOR_BY_DEFAULT = RECURRENT | words("TransformerEncoderLayer TransformerDecoderLayer Transformer")
CONTAINERS = words("Sequential ModuleList ModuleDict ParameterList ParameterDict")
ALWAYS_WEIGHTED = words(
    "Linear Bilinear Embedding EmbeddingBag Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d PReLU"
)
"""Always have a `weight` tensor, in a DataParallel replica too."""
RUNNING_STATISTICS = words("BatchNorm1d BatchNorm2d BatchNorm3d SyncBatchNorm")
TRAINABLE = (
    ALWAYS_WEIGHTED
    | RUNNING_STATISTICS
    | TIME_MAJOR_BY_DEFAULT
    | words("LayerNorm GroupNorm RMSNorm RNNCell LSTMCell GRUCell MultiheadAttention TransformerEncoder")
)
WEIGHT_NAMES = {
    **dict.fromkeys(ALWAYS_WEIGHTED | RUNNING_STATISTICS | {"LayerNorm", "GroupNorm"}, "weight"),
    **dict.fromkeys(RECURRENT, "weight_ih_l0"),
    **dict.fromkeys(("RNNCell", "LSTMCell", "GRUCell"), "weight_ih"),
}
"""A tensor that each layer has, unless `WEIGHT_SWITCHES` leaves it without weights."""
TUPLE_RESULTS = RECURRENT | words("LSTMCell MultiheadAttention AdaptiveLogSoftmaxWithLoss")
INDICES_POSITION = {
    f"{kind}MaxPool{count}d": position
    for kind, position in (("", 4), ("Adaptive", 1), ("Fractional", 3))
    for count in (1, 2, 3)
}
"""The position of `return_indices`, which makes the result a tuple."""
ABSTRACT = words("Module Container RNNBase RNNCellBase")
"""These have no `forward` of their own."""
KEEPS_LEADING_DIMENSIONS = RECURRENT | words(
    "Linear Embedding Dropout LayerNorm ReLU GELU Tanh Sigmoid Identity Softmax LogSoftmax"
)
BATCH_FIRST_POSITION = {"LSTM": 4, "GRU": 4, "RNN": 5, "TransformerEncoderLayer": 6}

STATELESS = words(
    "Dropout Dropout1d Dropout2d Dropout3d ReLU ReLU6 LeakyReLU ELU SELU GELU SiLU Tanh Sigmoid Softplus Softmax "
    "Softmax2d LogSoftmax LogSigmoid Identity Flatten Upsample UpsamplingNearest2d UpsamplingBilinear2d PixelShuffle "
    "MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveMaxPool2d "
    "ReflectionPad2d ReplicationPad2d ZeroPad2d CosineSimilarity PairwiseDistance MSELoss L1Loss SmoothL1Loss "
    "KLDivLoss MarginRankingLoss TripletMarginLoss CosineEmbeddingLoss"
)
"""These never hold a tensor."""
WEIGHTED_LOSSES = words("CrossEntropyLoss NLLLoss BCELoss BCEWithLogitsLoss")
"""These hold a tensor only if they are given a `weight` or `pos_weight`."""

MOVES_ITS_TARGETS = words("CTCLoss")

MAKES_WEIGHTS = TRAINABLE | {"Parameter"}
VISION_MODEL = re.compile(
    r"torchvision\.models\.(\w+\.)?"
    r"((?P<normalized>(wide_)?resne[x]?t\d|densenet\d|mobilenet_|efficientnet_|regnet_|vgg\d+_bn)|vgg\d|alexnet$|vit_)"
)
"""torchvision's classifiers; the `normalized` ones have BatchNorm buffers."""
_LOSS = re.compile(r"Loss$")


def is_loss(layer: str) -> bool:
    return _LOSS.search(layer) is not None


RETURNS_SELF = words("train eval float half double bfloat16 requires_grad_ apply share_memory")
SAME_MODULE = RETURNS_SELF | {"to", "cuda", "cpu"}
"""These too return the module that they are called on."""
MOVES_INDIRECTLY = words("type _apply to_empty")
"""The other methods that can take a module off its GPU."""
MODULE_API = RETURNS_SELF | words(
    "add_module buffers call_super_init children compile cpu cuda dump_patches extra_repr forward get_buffer "
    "get_extra_state get_parameter get_submodule ipu load_state_dict modules mtia named_buffers named_children "
    "named_modules named_parameters parameters register_backward_hook register_buffer register_forward_hook "
    "register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook "
    "register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module register_parameter "
    "register_state_dict_post_hook register_state_dict_pre_hook set_extra_state set_submodule state_dict to to_empty "
    "training type xpu zero_grad _modules _parameters _buffers _apply _get_name _forward_hooks _forward_pre_hooks "
    "T_destination _backward_hooks _orig_mod _load_from_state_dict"
)
LEAVES_LAYERS = words(
    "train eval training float half double bfloat16 requires_grad_ share_memory cpu cuda to type forward compile "
    "parameters named_parameters buffers named_buffers state_dict load_state_dict zero_grad"
)
"""The members that neither hand out a module's layers nor change what they compute in a given mode."""


REPARAMETRIZERS = words("spectral_norm weight_norm prune quantize_dynamic")
"""These leave a layer's `weight` behind when the model moves, or make it a method."""
WEIGHT_SWITCHES = {
    **dict.fromkeys(RUNNING_STATISTICS | {"GroupNorm"}, (3, "affine")),
    **dict.fromkeys(("LayerNorm", "RMSNorm"), (2, "elementwise_affine")),
}
"""The argument that leaves a layer without weights."""
STATISTICS_SWITCH = (4, "track_running_stats")

LOAD_HOOK_SETTERS = (
    "register_load_state_dict_pre_hook",
    "_register_load_state_dict_pre_hook",
    "register_load_state_dict_post_hook",
)
