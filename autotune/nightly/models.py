"""The models of a suite: the one in use, its plugins, and the earlier ones for a rollback."""

from pathlib import Path

from fusetune.compiler.errors import FusetuneError
from fusetune.cost_models.export import export_mlir, export_python
from fusetune.cost_models.learned import DEFAULT_MODEL, LearnedModel

_MOST_KEPT = 30


class Models:
    """The highest number in `models/` is in use. All else in the folder is made from it."""

    def __init__(self, out: Path) -> None:
        self._out, self._folder = out, out / "models"

    @property
    def file(self) -> Path:
        return [DEFAULT_MODEL, *self._promoted()][-1]

    def current(self) -> LearnedModel:
        return LearnedModel.load(self.file)

    def promote(self, model: LearnedModel) -> None:
        numbers = (int(each.name[:6]) for each in self._folder.glob("[0-9]" * 6 + ".*"))
        model.save(self._folder / f"{max(numbers, default=0) + 1:06}.json")
        for each in self._promoted()[:-_MOST_KEPT]:
            each.unlink()

    def roll_back(self) -> None:
        if not self._promoted():
            raise FusetuneError(
                f"no model has been promoted in {self._out}: the built-in is in use"
            )
        self.file.rename(self.file.with_suffix(".withdrawn.json"))
        self.publish()

    def publish(self) -> None:
        model = self.current()
        model.save(self._out / "model.json")
        export_python(model, self._out / "plugin", "nightly")
        export_mlir(model, self._out / "plugin-mlir")

    def _promoted(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 6 + ".json"))
