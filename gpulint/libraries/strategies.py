"""The wrappers of all libraries, by canonical name."""

from gpulint.libraries import fsdp
from gpulint.libraries.fsdp import FSDP
from gpulint.libraries.others import APEX_DDP
from gpulint.libraries.torch.parallel import DATA_PARALLEL, DDP

WRAPPERS = {
    "torch.nn.DataParallel": DATA_PARALLEL,
    "torch.nn.DistributedDataParallel": DDP,
    "apex.DistributedDataParallel": APEX_DDP,
    fsdp.WRAPPER: FSDP,
}
