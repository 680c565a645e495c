"""The project as one trace sees it."""

from collections.abc import Sequence

from gpulint.engine.evidence.configs import Configs
from gpulint.engine.evidence.spellings import SEPARATOR, Spellings
from gpulint.engine.reading.contents import Changed, Contents
from gpulint.engine.reading.trees import Trees
from gpulint.engine.world import UNSETTLED, Exchange, Question, Topic, World
from gpulint.semantic.project import Decorated, Launched, Offered, Standing
from gpulint.source.unreadable import Unreadable
from gpulint.syntax.nodes import Module


class RecordingProject:
    """The `Project` of one trace, which notes all that it was asked."""

    def __init__(self, world: World, trees: Trees, contents: Contents, spellings: Spellings, configs: Configs) -> None:
        self._configs = configs
        self._spellings = spellings
        self._world = world
        self._trees = trees
        self._contents = contents
        self._answers: dict[Question, str] = {}
        self._modules: dict[str, Module | None] = {}

    @property
    def wrapper_classes(self) -> Sequence[str]:
        self._ask(Topic.SETTINGS, "")
        return self._world.wrapper_classes

    @property
    def main_process_tests(self) -> Sequence[str]:
        self._ask(Topic.SETTINGS, "")
        return self._world.main_process_tests

    @property
    def is_snippet(self) -> bool:
        self._ask(Topic.SETTINGS, "")
        return self._world.is_snippet

    @property
    def offered(self) -> Offered:
        self._ask(Topic.OFFERED, "")
        return self._world.offered

    def zero_stage(self, written: str, module: str) -> int | None:
        self._ask(Topic.ZERO_STAGE, written, module)
        return self._world.zero_stage(written, module)

    def configures(self, class_name: str) -> bool:
        answer = self._answers[Topic.CONFIGURED, class_name, ""] = self._configs.answer(class_name)
        return bool(answer)

    def configured_values(self, key: str) -> Sequence[str]:
        answer = self._answers[Topic.CONFIGURED_VALUES, key, ""] = self._configs.values_of(key)
        return answer.split()

    def modules_spelling(self, word: str) -> Sequence[str]:
        answer = self._answers[Topic.SPELLED, word, ""] = self._spellings.answer(word)
        return answer.split(SEPARATOR) if answer else []

    def module(self, path: str) -> Module | None:
        if path not in self._modules:
            self._modules[path] = self._load(path) if self._ask(Topic.MODULE, path) else None
        return self._modules[path]

    def resolve(self, name: str, importer: str) -> str | None:
        return self._ask(Topic.IMPORT, name, importer) or None

    def launched(self, path: str) -> Launched:
        self._ask(Topic.LAUNCHES, path)
        return self._world.launches.get(path, Launched())

    def may_run_in_job(self, path: str) -> bool:
        return bool(self._ask(Topic.IN_JOB, path))

    def standing(self, path: str) -> Standing:
        return Standing[self._ask(Topic.STANDING, path)]

    def decorated_by(self, word: str) -> Sequence[Decorated]:
        self._ask(Topic.DECORATED, word)
        return self._world.decorated.get(word, [])

    def requirements(self, package: str, module: str) -> Sequence[str]:
        self._ask(Topic.REQUIREMENTS, package, module)
        return self._world.specifiers(package, module)

    def runs_with(self, path: str) -> Sequence[str] | None:
        self._ask(Topic.PROCESS, path)
        return self._world.runs_with(path)

    def exchanges(self) -> list[Exchange]:
        return list(self._answers.items())

    def _ask(self, topic: Topic, subject: str, importer: str = "") -> str:
        question = topic, subject, importer
        if question not in self._answers:
            self._answers[question] = self._world.answer(*question)
        return self._answers[question]

    def _load(self, path: str) -> Module | None:
        try:
            return self._trees.module(path, self._world.modules[path], self._contents)
        except Changed:
            self._answers[Topic.MODULE, path, ""] = UNSETTLED
            return None
        except Unreadable:
            return None
