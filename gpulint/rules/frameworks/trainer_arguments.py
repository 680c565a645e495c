"""For GPU502: the arguments with which Lightning 2's `Trainer` does what Lightning 1's did."""

from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Const, Items, Value, contents_of, integer_of, is_none, text_of
from gpulint.libraries import lightning
from gpulint.syntax import nodes

_STRATEGY_ARGUMENTS = ("plugins", "strategy", "distributed_backend", "accelerator")
"""Where several name a strategy, the first decided."""


def removed_in(call: Invocation, name: str) -> str | None:
    """The release since which this use of an argument fails."""
    value = call.keywords[name]
    strategy = strategy_in(value)
    if name == "distributed_backend" or (name in lightning.ONCE_TOOK_STRATEGY and strategy is not None):
        return lightning.ONCE_TOOK_STRATEGY[name]
    is_gone = (
        name in lightning.REMOVED_DEVICE_ARGUMENTS
        or name in lightning.RENAMED_ARGUMENTS
        or name in lightning.ARGUMENTS_WITHOUT_EQUIVALENT
        or (
            name == "strategy"
            and (strategy in lightning.RENAMED_STRATEGIES or strategy in lightning.DROPPED_STRATEGIES)
        )
        or (name in lightning.ONCE_NONE_BY_DEFAULT and is_none(value) and _is_literal(call, name))
    )
    return "2.0" if is_gone else None


def strategy_in(value: Value) -> str | None:
    names = [] if value.marks else map(text_of, contents_of(value) or [value])
    return next((name for name in names if name in lightning.STRATEGY_SUCCESSORS), None)


def _is_literal(call: Invocation, name: str) -> bool:
    return isinstance(call.site_of(None, name).node, nodes.Constant)


def _count(devices: Value) -> int | None:
    """How many devices an old argument asked for, with -1 for all of them. None if that is not known."""
    if isinstance(devices, Items):
        return len(devices.items) if devices.exact and devices.sure else None
    if not isinstance(devices, Const) or not devices.sure:
        return None
    if (text := text_of(devices)) is None or not text:
        return integer_of(devices) if devices.value else 0
    # "3" was GPU 3 until Lightning 1.5, and three GPUs from then on.
    return -1 if text == "-1" else len(list(filter(None, text.split(",")))) if "," in text else None


class Translation:
    def __init__(self, call: Invocation, removed: list[str]) -> None:
        self.dropped = list(removed)
        self.written: dict[str, str] = {}
        """New arguments, each with its string."""
        self.carried: dict[str, str] = {}
        """New arguments, each with the old one whose value it takes."""
        self.by_hand: list[str] = []
        """What only the user can do or decide. If there is any, the rest is not the whole answer."""
        self.keeps_strategy_object = False
        self._call = call
        self._given = {
            name: value for name, value in call.keywords.items() if not (is_none(value) and _is_literal(call, name))
        }
        self._source = next((each for each in _STRATEGY_ARGUMENTS if self._names_strategy(each)), None)
        self._strategy = strategy_in(self._given[self._source]) if self._source else None
        self._choose_strategy(self._choose_hardware())
        self._translate_others()
        self._name_default_hardware()

    def _names_strategy(self, name: str) -> bool:
        return name in self._given and (name in self.dropped or name == "strategy")

    def _choose_hardware(self) -> int | None:
        """Returns the number of devices."""
        counts = {name: self._amount(name) for name in lightning.REMOVED_DEVICE_ARGUMENTS if name in self._given}
        asked = [name for name, count in counts.items() if count != 0]
        if not asked:
            return self._amount("devices") if "devices" in self._given else 1
        name, named = asked[0], self._accelerator()
        kind, count = lightning.REMOVED_DEVICE_ARGUMENTS[name], counts[name]
        if name == "gpus" and named == "cpu":
            self.written.update({"accelerator": "cpu"} if self._strategy == lightning.CPU_STRATEGY else {})
            if count != 1:
                self.by_hand.append("say with `devices=` how many processes are to run on the CPU")
            return count
        if len(asked) > 1 or "devices" in self._given:
            self.by_hand.append("name the hardware with `accelerator=` and its amount with `devices=`, once each")
            return None
        self.carried["devices"] = name
        if named is None:
            self.written["accelerator"] = kind
        elif named not in lightning.ACCELERATORS:
            self.by_hand.append(f'see that `accelerator=` names the hardware, such as "{kind}", and no strategy')
        if count is None and text_of(self._given[name]) and self._given[name].sure:
            self.by_hand.append("mind that `devices=` reads a string without a comma as a count, not as an index")
        elif count is None and kind != "cpu":
            self.by_hand.append(f'where `{name}` is 0 or None, pass `accelerator="cpu", devices=1`')
        elif count is None:
            self.by_hand.append(f"where `{name}` is None, pass `devices=1`")
        return 1 if kind == "tpu" else count

    def _amount(self, name: str) -> int | None:
        """Unless it is written here, a list may be None on a machine without GPUs, and "none" may be a setting."""
        value, node = self._call.keywords[name], self._call.site_of(None, name).node
        count = _count(value)
        is_written_here = isinstance(node, (nodes.Constant, nodes.Display))
        return count if is_written_here or (count and isinstance(value, Const)) else None

    def _accelerator(self) -> str | None:
        """The hardware that the call names apart from its amount; empty if that is not known."""
        if self._strategy == lightning.CPU_STRATEGY:
            return "cpu" if "gpus" in self._given else None
        value = None if "accelerator" in self.dropped else self._given.get("accelerator")
        return None if value is None else (text_of(value) or "") if value.sure else ""

    def _choose_strategy(self, count: int | None) -> None:
        source, old = self._source, self._strategy
        if source is None:
            self._keep_default_strategy(count)
        elif old is None and source == "strategy":
            self.keeps_strategy_object = True
        elif old is None:
            self.carried["strategy"] = source
            self.by_hand.append(f'where it is "ddp", pass "{lightning.CHANGED_STRATEGIES["ddp"]}"')
        elif old in lightning.KEPT_STRATEGIES and not isinstance(self._given[source], Items):
            self.carried.update({} if source == "strategy" else {"strategy": source})
        else:
            self.written["strategy"] = lightning.STRATEGY_SUCCESSORS[old]
            if old in lightning.DROPPED_STRATEGIES:
                self.by_hand.append(f'check the batch size and checkpoints, since "{old}" has no exact successor')
            elif not _is_literal(self._call, source):
                self.by_hand.append(f"keep whatever else `{source}=` can hold")

    def _keep_default_strategy(self, count: int | None) -> None:
        """On several devices that was DDP, looking for unused parameters."""
        machines = self._given.get("num_nodes")
        if machines is not None and _count(machines) != 1:
            self.written["strategy"] = lightning.CHANGED_STRATEGIES["ddp"]
        elif count is None or self._call.open:
            advice = f'on several devices, `strategy="{lightning.CHANGED_STRATEGIES["ddp"]}"` allows unused parameters'
            self.by_hand.append(f"{advice} as before")
        elif count != 1:
            is_notebook = self._call.site.module.path.endswith(".ipynb")
            self.written["strategy"] = lightning.CHANGED_STRATEGIES["ddp_notebook" if is_notebook else "ddp_spawn"]

    def _translate_others(self) -> None:
        for name, value in self._call.keywords.items():
            if name in lightning.RENAMED_ARGUMENTS:
                self.carried[lightning.RENAMED_ARGUMENTS[name]] = name
            elif name in lightning.ARGUMENTS_WITHOUT_EQUIVALENT and _count(value) != 0:
                self.by_hand.append(lightning.ARGUMENTS_WITHOUT_EQUIVALENT[name])
            elif name in lightning.OTHER_REMOVED_ARGUMENTS:
                self.by_hand.append(f"`{name}=` is gone too")
            elif name == "plugins" and name in self._given and name not in self.dropped:
                self.by_hand.append("a strategy among the `plugins=` belongs in `strategy=`")

    def _name_default_hardware(self) -> None:
        """Lightning 1 used the CPU unless it was told otherwise. Lightning 2 takes every GPU."""
        if "accelerator" in self.written or ("accelerator" in self._given and "accelerator" not in self.dropped):
            return
        says_cpu = self._strategy == lightning.CPU_STRATEGY or ("gpus" in self.dropped and self._amount("gpus") == 0)
        if lightning.STRATEGY_SUCCESSORS.get(self._strategy or "", "").startswith(lightning.NEED_GPUS):
            self.written["accelerator"] = "gpu"
        elif says_cpu or not (self.by_hand or self._call.open):
            self.written["accelerator"] = "cpu"
