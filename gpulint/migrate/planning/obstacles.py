"""Programs that are not for this command, and things in a program that several ranks cannot do alike."""

from gpulint.libraries.names import last_part
from gpulint.libraries.torch.distributed import OBJECT_COLLECTIVES, TENSOR_COLLECTIVES
from gpulint.libraries.transformers import TRAINERS
from gpulint.libraries.words import words
from gpulint.migrate.planning.draft import Draft, by_site
from gpulint.migrate.planning.training import Training
from gpulint.migrate.tracing.domain.events import Backward, Called, Caught, OptimizerMade, StateWritten, Unfollowed
from gpulint.migrate.tracing.domain.marks import Chance, of_kind
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_NO_EDIT = "needs no conversion"
_FRAMEWORKS = (
    (
        frozenset({"lightning.Trainer"}),
        f"Lightning's `Trainer` runs this training, which {_NO_EDIT}",
        'Give it `accelerator="gpu", devices=2, strategy="ddp", sync_batchnorm=True`. '
        "Each GPU then gets a whole batch, so divide the batch size by their number.",
    ),
    (
        frozenset({"lightning.Fabric"}),
        f"Fabric runs this training, which {_NO_EDIT}",
        'Give it `accelerator="gpu", devices=2, strategy="ddp"`, and divide the batch size by the number of GPUs.',
    ),
    (
        frozenset({"accelerate.Accelerator"}),
        f"Accelerate runs this training, which {_NO_EDIT}",
        "Start it with `accelerate launch --multi_gpu --num_processes 2`. To keep the global batch size, give the "
        "`Accelerator` a `dataloader_config=DataLoaderConfiguration(split_batches=True)`.",
    ),
    (
        TRAINERS,
        f"The transformers `Trainer` runs this training, which {_NO_EDIT}",
        "Start it with `torchrun --nproc-per-node 2`, and divide `per_device_train_batch_size` by the number of GPUs.",
    ),
    (
        words("init_process_group init_device_mesh", "torch.distributed.")
        | words("deepspeed.initialize horovod.torch.init torch.nn.DistributedDataParallel")
        | words(" ".join([*TENSOR_COLLECTIVES, *OBJECT_COLLECTIVES]), "torch.distributed."),
        "This program already has code for several processes",
        "Run `gpulint check` and `gpulint verify` on it.",
    ),
)
_UNSHAREABLE = {
    "torch.optim.LBFGS": (
        "LBFGS decides its steps from the loss, which would differ between the ranks",
        "Use another optimizer, or average the closure's loss over the ranks by hand.",
    ),
    "sparse": ("NCCL cannot average the gradients of a sparse embedding", "Drop `sparse=True`, and `SparseAdam`."),
    "apex.amp.initialize": ("Apex's mixed precision keeps its own copy of the gradients", "Move to `torch.amp` first."),
    "backward with a gradient": (
        "gpulint cannot tell how this gradient weighs the samples",
        "Reduce the loss with `sum` or `mean` first.",
    ),
    "pairs": (
        "This loss holds the samples of a batch against each other, and each rank would see only its own",
        "Convert by hand, with the library's own wrapper for distributed losses.",
    ),
}
_MUST_BE_SEEN = words("backward save DataLoader")


def of_frameworks(draft: Draft) -> None:
    for names, message, help in _FRAMEWORKS:
        if calls := draft.trace.calls(*names):
            draft.refuse(calls[0].site, message, help)
            return


def of_missing_training(draft: Draft, training: Training) -> None:
    trace = draft.trace
    if not trace.of(Backward):
        last = next((each for each in reversed(trace.of(Unfollowed)) if each.name.startswith(("train", "fit"))), None)
        where = f"gpulint cannot tell what {last.site.quote} runs, and reached" if last else "This script reaches"
        help = "Name the script that starts training. If a string chooses its classes, import and build them directly."
        draft.refuse(last.site if last else None, f"{where} no `backward` call", help)
    elif not training.backwards or not trace.of(OptimizerMade):
        message = "gpulint finds no loop in which an optimizer steps after this"
        draft.refuse(trace.of(Backward)[0].site, message, "Update the weights with a `torch.optim` optimizer.")
    for site in by_site(training.unfed):
        draft.refuse(
            site,
            "The batches of this loss come from no `DataLoader`, so there is nothing to divide between the ranks",
            "Draw them from a `DataLoader`, for which tensors can go in a `TensorDataset`.",
        )


def of_training(draft: Draft, training: Training) -> None:
    trace = draft.trace
    for site, calls in by_site(each for each in trace.of(Called) if each.name in _UNSHAREABLE).items():
        draft.refuse(site, *_UNSHAREABLE[calls[0].name])
    for site in by_site(each for each in trace.of(StateWritten) if training.is_sharded(each.marks)):
        draft.refuse(
            site,
            f"{site.quote} writes the batch into a weight, a buffer or a gradient, where each rank would put its own",
            "Convert by hand, and reduce or gather the value over the ranks first.",
        )
    for site in by_site(each for each in trace.of(OptimizerMade) if training.is_per_batch(each.moment)):
        message = "This optimizer is made anew for each batch, so its weights may belong to the samples"
        draft.refuse(site, message, "Convert by hand, and average only the gradients that all ranks share.")
    noisy = (
        each for each in trace.of(StateWritten) if not all(mark.is_initial for mark in of_kind(each.marks, Chance))
    )
    for site in by_site(each for each in noisy if training.is_per_batch(each.moment)):
        message = f"{site.quote} puts random numbers into the weights at each step, and each rank would draw its own"
        draft.refuse(site, message, "Convert by hand, and broadcast the noise from rank 0.")
    _of_handlers(draft, training)
    _of_unreached_methods(draft)


def _of_handlers(draft: Draft, training: Training) -> None:
    for site, handlers in by_site(draft.trace.of(Caught)).items():
        assert isinstance(site.node, nodes.Try)
        body = site.node.body
        if not any(each.moment.is_within(statement) for each in training.backwards for statement in body):
            continue
        if any(training.is_per_batch(each.moment) for each in handlers):
            message = "A rank that skips a step after an error would leave the others waiting for it"
            draft.refuse(site, message, "Let the error end the run.")
        elif handlers[0].is_for_memory:
            message = "This handler cannot rescue a run in which only some ranks run out of memory"
            draft.note(site, message, "Choose a batch size that fits.")


def _of_unreached_methods(draft: Draft) -> None:
    """A method that was called on an unknown object may be one of the project's."""
    trace = draft.trace
    called = {each.name: each.site for each in trace.of(Unfollowed) if each.name not in _MUST_BE_SEEN}
    for frame in trace.modules.values():
        classes = [each for each in nodes.statements_in_scope(frame.module.body) if isinstance(each, nodes.ClassDef)]
        for cls in classes:
            methods = [each for each in cls.body if isinstance(each, nodes.FunctionDef)]
            for method in methods:
                is_missed = method.name in called and method not in trace.functions
                if is_missed and "backward" in map(last_part, method.mentions.calls):
                    where = Site(frame.module, method)
                    draft.refuse(
                        called[method.name],
                        f"gpulint cannot tell whether this calls `{cls.name}.{method.name}` in {where.module.path}",
                        "Build the object directly, rather than from a string.",
                    )
