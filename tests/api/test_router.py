import pytest

from sandbin.api.router import Router


def test_a_path_in_two_tables_is_an_error():
    with pytest.raises(ValueError, match="/runs"):
        Router({"/runs": {"POST": print}}, {"/about": {"GET": print}, "/runs": {"GET": print}})
