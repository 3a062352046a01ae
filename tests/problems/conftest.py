import itertools

import pytest

import sandbin
from tests.problems.packages import as_folder


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("problems")


@pytest.fixture(scope="module")
def problems(data_dir):
    with sandbin.Problems(data_dir) as problems:
        yield problems


@pytest.fixture(scope="module")
def own_runner(data_dir):
    with sandbin.Runner(data_dir=data_dir) as runner:
        yield runner


@pytest.fixture(scope="module")
def add(problems, own_runner, tmp_path_factory):
    """Stores a package's files, and returns a function that judges a program by it."""
    numbers = itertools.count()

    def add(files, **options):
        folder = as_folder(tmp_path_factory.mktemp("package"), files)
        problem = problems.add(f"p{next(numbers)}", folder, **options)

        def judge(code, language="python", **more):
            return own_runner.run(language, code, problem=problem.name, **more)

        judge.problem = problem
        return judge

    return add
