"""One run restores a model on one side of its wrapper, and saves it on the other."""

from gpulint.analysis.domain.events.files import Saved
from gpulint.analysis.domain.events.models import StateLoaded
from gpulint.analysis.domain.objects import Unwrapped, Weights, Wrapper, bare
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Checkpoint, Entries, is_same_object, is_unknown
from gpulint.analysis.guesses import files
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.checkpoints import file_pattern, literal_name
from gpulint.rules.wrappers.keys.state_dicts import has_prefix, weights_in
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes


def saved_on_other_side(trace: Trace, loaded: StateLoaded) -> Weights | None:
    """A model of unknown class is known to be bare where the same run wraps it later."""
    target, state = loaded.target, loaded.state
    if not isinstance(state, Checkpoint) or state.renamed:
        return None
    if not is_unknown(bare(target)) and has_prefix(target) is None:
        return None
    if holds_other_entries(loaded):
        return None
    saves = [
        weights
        for saved in trace.events(Saved)
        for keys, weights in weights_in(saved.content, ())
        if keys == state.keys and saved.process is loaded.process and _is_same_file(trace, saved, loaded)
    ]
    if has_prefix(target):
        own = (each for each in saves if isinstance(each.owner, Unwrapped) and bare(each.owner) is bare(target))
        return next(own, None) if all(has_prefix(each.owner) is False for each in saves) else None
    for weights in saves if all(has_prefix(each.owner) for each in saves) else ():
        wrapper = weights.owner
        is_outside = isinstance(wrapper, Wrapper) and (
            isinstance(target, Unwrapped) or wrapper.wrap.serial > loaded.serial
        )
        if is_outside and is_same_object(bare(wrapper), bare(target)):
            return weights
    return None


def holds_other_entries(loaded: StateLoaded) -> bool:
    """A later statement of its block reads `given["epoch"]`, so it is given no file of weights alone."""
    given, statement = loaded.call.site_of(0, "state_dict").node, loaded.site.statement
    if not isinstance(given, nodes.Name):
        return False
    *outer, _ = loaded.site.around
    blocks = nodes.blocks_of(outer[-1]) if outer else [loaded.site.module.body]
    for later in (each for block in blocks if statement in block for each in block if each.start > statement.start):
        if not isinstance(later, nodes.Assign):
            continue
        if given.id in map(nodes.dotted, later.targets):
            break
        for each in nodes.walk(later.value):
            if isinstance(each, nodes.Subscript) and nodes.dotted(each.value) == given.id:
                key = each.index.value if isinstance(each.index, nodes.Constant) else None
                return isinstance(key, str) and "." not in key
    return False


def _is_same_file(trace: Trace, saved: Saved, loaded: StateLoaded) -> bool:
    """By its name, because the run takes another of the saved entries from it, or because its option says so."""
    state = loaded.state
    assert isinstance(state, Checkpoint)
    if saved.path is state.path:
        return True
    if (pattern := file_pattern(state.path)) is not None:
        return (pattern, literal_name(state.path)) == (file_pattern(saved.path), literal_name(saved.path))
    others = (each.state for each in trace.events(StateLoaded) if isinstance(each.state, Checkpoint))
    taken = {each.keys[0] for each in others if each.keys and each.marks == state.marks}
    if isinstance(saved.content, Entries):
        taken |= _keys_read(loaded) & saved.content.slots.keys()
        if len(taken) > 1:
            return taken <= saved.content.slots.keys()
    return any(files.continues_run(str(each.about)) for each in state.path.marked(Trait.OPTION))


def _keys_read(loaded: StateLoaded) -> set[str]:
    """The others of `checkpoint[...]` in the block that loads the weights."""
    given = loaded.call.site_of(0, "state_dict").node
    if not isinstance(given, nodes.Subscript) or not isinstance(given.value, nodes.Name):
        return set()
    *outer, _ = nodes.enclosing_blocks(loaded.site.module, given.start)
    found = occurrences_in(outer[-1] if outer else loaded.site.module)
    indices = (getattr(found.parents[each], "index", None) for each in found.names(given.value.id))
    return {each.value for each in indices if isinstance(each, nodes.Constant) and isinstance(each.value, str)}
