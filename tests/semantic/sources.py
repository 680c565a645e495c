"""A project that lives in a dict."""

from gpulint.engine.imports import Resolver
from gpulint.semantic.effects import Callee, CallGraph
from gpulint.semantic.hierarchy import Hierarchy
from gpulint.semantic.resolution import Names
from gpulint.syntax.reader import read_module


class Sources:
    def __init__(self, main, others=None, wrapper_classes=()):
        files = {"main.py": main, **(others or {})}
        self.wrapper_classes = wrapper_classes
        self.module = {path: read_module(path, text) for path, text in files.items()}.get
        self.resolve = Resolver({path: path for path in files}, (), ()).resolve
        self.names = Names(self)
        self.hierarchy = Hierarchy(self.names)
        self.graph = CallGraph(self.hierarchy)

    def meaning(self, name):
        return self.names.resolve(self.module("main.py"), name)

    def cls(self, name):
        return self.hierarchy.class_at(self.meaning(name))

    def effects(self, name):
        owner, _, method = name.rpartition(".")
        callee = Callee(self.cls(owner).method(method), self.cls(owner)) if owner else Callee(self.meaning(name))
        return {each.name for each in self.graph.effects(callee)}
