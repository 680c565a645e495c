"""A program while it is being composed: its parts so far, and the facts that keep the next ingredient working."""

import random
from collections import Counter

CPU, GPU, EITHER = "cpu", "gpu", "either"
"""Where something is. With EITHER, an option decides, and the program is run both ways."""

SHARE_OPEN_TO_TRAPS = 0.54
CHANCE_OF_A_TRAP = 0.22


def block(head, *body):
    return [head, *(f"    {line}" if line else "" for line in body)]


class Draft:
    """Every program builds a `net` whose `forward` passes `x`, of shape (rows, 4), through some steps."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.ingredients = []
        self.traps = []
        self._open_to_traps = self.maybe(SHARE_OPEN_TO_TRAPS)
        self._names = Counter()

        self.home = GPU
        """Where the model computes."""
        self.x_on = GPU
        """Where `x` is at the end of `forward` so far."""
        self.first_gpu = True
        """Whether GPU 0 is the current one."""
        self.wrapper = None
        self.replicated = False
        """Whether `forward` may run in DataParallel's replicas."""
        self.bypassed = False
        """Whether the script calls `net.module(..)`."""
        self.placing = "whole"
        """Who moves the layers: the script as a `whole` or one by one (`alone`), or the model `itself`."""
        self.scattered = False
        """Whether some layer is kept away from the others."""
        self.cast = ""
        """The call that casts both the model and the batch."""
        self.drifted = False
        """Whether `x` may have another dtype than the layers."""
        self.bare = "net"
        """The model without its wrapper, once it is wrapped."""
        self.main_class = "Net"
        self.layers = []
        """The names of the linear layers that `forward` calls."""

        self.flags = {}
        """Each option's name, and whether the program works with it."""
        self.globals = {}
        self.functions = []
        self.classes = []
        self.subclasses = []
        self.settings = {}
        """Attributes that hold no tensor."""
        self.constructor = {}
        """The parameters of `__init__`, and the script's arguments for them."""
        self.init = []
        self.helpers = []
        """Methods that need only the settings, so a base class can hold them."""
        self.factories = []
        """The names of those that take just a number of rows."""
        self.methods = []
        self.arguments = {}
        """The parameters of `forward`, and the script's arguments for them."""
        self.forward = []
        self.outputs = ["x"]
        self.before_move = []
        self.after_move = []
        self.before_call = []
        self.after_call = []

    def maybe(self, probability=0.5):
        return self.chance.random() < probability

    def any_of(self, *choices):
        return self.chance.choice(choices)

    def pick(self, group, plain, traps=None):
        """Chooses and records one of the named ingredients. A false one would not work here."""
        is_trap = self._open_to_traps and any((traps or {}).values()) and self.maybe(CHANCE_OF_A_TRAP)
        table = traps if is_trap else plain
        name = self.chance.choice([name for name, value in table.items() if value])
        (self.traps if is_trap else self.ingredients).append(f"{group}: {name}")
        return table[name]

    def fresh(self, *stems):
        stem = self.any_of(*stems)
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}{self._names[stem]}"

    def flag(self, name, works=True):
        self.flags[name] = works
        return f"args.{name}"

    def define(self, name, value):
        self.globals.setdefault(name, value)
        return name

    def setting(self, name, value):
        self.settings.setdefault(name, value)
        return f"self.{name}"

    def passed(self, name, argument):
        """A setting that the script gives to the constructor."""
        self.constructor[name] = argument
        return self.setting(name, name)

    def use_gpu(self, in_model=False):
        """A test that holds when the model is on a GPU."""
        if self.home == EITHER:
            test = self.define("USE_GPU", f"torch.cuda.is_available() and not {self.flag('no_cuda')}")
        else:
            test = self.define("USE_GPU", "torch.cuda.is_available()" if self.home == GPU else "False")
        return self.passed("use_gpu", test) if in_model else test

    def device(self):
        return self.define("DEVICE", f'torch.device("cuda" if {self.use_gpu()} else "cpu")')

    def sent_home(self, expression):
        """The script's way to put a tensor or a model where the model computes."""
        if self.home == CPU:
            return expression
        if self.home == GPU and self.maybe(0.8):
            return expression + self.any_of(".cuda()", ".cuda()", '.to("cuda")')
        return f"{expression}.to({self.device()})"

    def build(self, name=None):
        return f"{name or self.main_class}({', '.join(self.constructor.values())})"

    @property
    def may_pin(self):
        return self.first_gpu and not self.replicated

    @property
    def may_draw(self):
        """Replicas draw their own numbers, and starting to use them is what the fix of a bypass is for."""
        return not self.bypassed
