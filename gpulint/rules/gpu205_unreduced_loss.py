"""A loss that DataParallel gathered into a vector is used as one number."""

from gpulint.analysis import questions
from gpulint.analysis.events import ScalarUse
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Wrap
from gpulint.codemod import expressions
from gpulint.rules.reporting import ERROR, Report, Results, fix
from gpulint.syntax import nodes


def check(trace: Trace) -> Results:
    for use in trace.events(ScalarUse):
        marks = [
            m for m in use.value.marked(Trait.GATHERED) if isinstance(m.about, Wrap) and questions.replicates(m.about)
        ]
        if not marks or use.method not in ("backward", "item") or use.context.fallback:
            continue
        module, node = use.site
        loss = use.site.receiver
        is_method = isinstance(node, nodes.Call) and not node.arguments and loss is not None
        yield Report(
            ERROR,
            use.site,
            f"{use.site.quote} needs one number, but DataParallel returns one loss for each GPU, so it crashes",
            "Reduce the loss with `.mean()` first",
            [(marks[0].site, "gathered into a vector here")],
            fix("average the losses", expressions.append_call(module, loss, "mean"), safe=False)
            if is_method and loss
            else None,
        )
