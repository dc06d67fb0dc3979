"""Rules on the shape of the code, which `lint-imports` cannot state."""

import ast
import graphlib
import inspect
from pathlib import Path

import grimp
import pytest

import dawnsi
from dawnsi.inference import pipeline
from dawnsi.operators import Operator

SOURCE = Path(dawnsi.__file__).parent


def subclass_names(kind):
    return {kind.__name__}.union(*map(subclass_names, kind.__subclasses__()))


def class_tests(code):
    """The lines that ask which kind of operator something is."""
    classes = subclass_names(Operator) - {"Operator"}
    for node in ast.walk(ast.parse(code)):
        text = (
            ast.unparse(node) if isinstance(node, ast.Call | ast.Compare | ast.MatchClass) else ""
        )
        asks = text.startswith(("isinstance(", "issubclass(")) or isinstance(node, ast.MatchClass)
        if asks or (text and isinstance(node, ast.Compare)):
            names = {getattr(x, "id", getattr(x, "attr", None)) for x in ast.walk(node)}
            if names & classes:
                yield node.lineno


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(x, Blur | Mask)",
        "issubclass(x, operators.Radon)",
        "type(x) in (Blur,)",
        "x.name == Radon.name",
        "match x:\n case Blur(): pass",
    ],
)
def test_each_way_to_test_a_class_is_counted(code):
    assert list(class_tests(code))


def test_at_most_five_tests_of_an_operators_class_lie_outside_operators():
    found = [
        f"{path.relative_to(SOURCE)}:{line}"
        for path in SOURCE.rglob("*.py")
        if not path.is_relative_to(SOURCE / "operators")
        for line in class_tests(path.read_text("utf-8"))
    ]
    assert len(found) <= 5, found


def test_no_imports_form_a_cycle():
    """Imports within functions count too."""
    graph = grimp.build_graph("dawnsi", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "dawnsi.operators.space" in imports["dawnsi.operators.base"]
    graphlib.TopologicalSorter(imports).prepare()


def test_every_way_to_solve_goes_through_the_one_pipeline(run, model, truth, monkeypatch):
    infer, callers = pipeline.infer, []

    def watched(*arguments):
        callers.append(inspect.currentframe().f_back.f_code)
        return infer(*arguments)

    def watched_resolve(*arguments):
        resolvers[:] = [inspect.currentframe().f_back.f_code]
        return resolve(*arguments)

    resolve, resolvers = pipeline.resolve, []
    monkeypatch.setattr(pipeline, "resolve", watched_resolve)
    monkeypatch.setattr(pipeline, "infer", watched)
    for way in (
        lambda: run("solve b.npy --model model -o out"),
        lambda: model.solve(truth[0], force=True),
        lambda: dawnsi.solve(truth[0], "identity", method="tv"),
        lambda: dawnsi.evaluate(truth[:2], model, samples=3),
        lambda: dawnsi.train(truth[:20], "identity", steps=1),
    ):
        callers.clear()
        way()
        assert set(callers) == set(filter(inspect.iscode, pipeline.solve.__code__.co_consts))
        assert resolvers.pop() == pipeline.solve.__code__
