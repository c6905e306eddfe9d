import pytest

from relcascade.scale import Scale


@pytest.mark.parametrize(
    ("rating", "grade"),
    [("0", 0), ("3.0", 3), (" EXCELLENT ", 4), ("5", None), ("2.5", None), ("-1", None), ("nan", None), ("", None)],
)
def test_a_rating_is_a_name_or_a_whole_grade(rating, grade):
    assert Scale().grade(rating) == grade


@pytest.mark.parametrize(("rating", "grade"), [("1", 0), ("1.84", 1), ("2,33", 2), ("3", 4), ("33", None)])
def test_an_averaged_rating_is_cut_into_grades(rating, grade):
    assert Scale(rating_range=(1, 3), cut_points=(1.84, 2.17, 2.51, 2.84)).grade(rating) == grade


def test_numbered_names_are_names_and_not_grade_numbers():
    scale = Scale(names=("1", "2", "3"))
    assert [scale.grade(rating) for rating in ("1", "3.0", "0")] == [0, 2, None]
    assert Scale(names=("-1", "0", "1")).grade("-1") == 0


def test_a_name_matches_with_its_accent_as_a_separate_character():
    assert Scale(names=("Mauvais", "Tr\u00e8s bon")).grade("tre\u0300s bon") == 1
