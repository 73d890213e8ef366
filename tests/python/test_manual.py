"""The examples of docs/python.md, and the stubs, say what the package does."""

import ast
import doctest
import re
from pathlib import Path

import kiln

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_manuals_examples_give_what_it_shows() -> None:
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    test = doctest.DocTestParser().get_doctest(examples, {}, MANUAL.name, str(MANUAL), 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert attempted > 0 and failed == 0


def test_the_stubs_name_only_what_exists_and_all_of_the_public_classes() -> None:
    stubs = ast.parse(Path(kiln.__file__).with_name("_core.pyi").read_text())
    for stub in stubs.body:
        if isinstance(stub, ast.FunctionDef | ast.ClassDef):
            real = getattr(kiln._core, stub.name)
        if isinstance(stub, ast.ClassDef) and stub.name in kiln.__all__:
            members = {member.name for member in stub.body if isinstance(member, ast.FunctionDef)}
            assert {name for name in vars(real) if not name.startswith("_")} <= members <= set(vars(real))
