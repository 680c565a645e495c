"""A script takes its local rank only from `--local_rank`, which PyTorch's launchers no longer pass."""

import re

from gpulint.analysis.events import OptionDeclared
from gpulint.analysis.searching import occurs_in_code
from gpulint.analysis.trace import Trace
from gpulint.rules import pins
from gpulint.rules.reporting import WARNING, Fact, Report, Results

_READS_VARIABLE = "reads LOCAL_RANK"
_USES_OPTION = "uses the local_rank option"
_VARIABLE = re.compile(r"""LOCAL_RANK["']|SLURM_LOCALID["']""")
_OTHER_SOURCES = re.compile(r"deepspeed|--local-rank|spawn\(|\.local_rank *=[^=]")


def check(trace: Trace) -> Results:
    text = trace.module.text
    if occurs_in_code(_VARIABLE, text):
        yield Fact(_READS_VARIABLE)
    if "local_rank" in text and re.search(r"(set_device|device_ids|\.to|\.cuda|device)\W.*local_rank", text):
        yield Fact(_USES_OPTION)
    for option in trace.events(OptionDeclared):
        site = option.site
        if "--local_rank" not in option.flags or _OTHER_SOURCES.search(site.module.text):
            continue
        if not pins.excludes(trace, ["torch"], "2.0"):
            yield Report(
                WARNING,
                site,
                "only `--local_rank` is read, but torchrun passes no such flag and `torch.distributed.launch` passes "
                "`--local-rank`, so every rank takes the default or the script exits",
                'Read `int(os.environ["LOCAL_RANK"])`, which both launchers set',
                requires=(_USES_OPTION,),
                unless=(_READS_VARIABLE,),
            )
