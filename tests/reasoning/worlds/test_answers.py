import pytest

from sensecert_reasoning import Answers, RulesError, parse_program


def answers(values, declaration="P(place, value!)"):
    return Answers(parse_program(f"place = {{1, 0}}\nvalue = {{{values}}}\n{declaration}").ground(), "P")


@pytest.mark.parametrize(
    ("values", "declaration", "atoms", "text"),
    [
        ("0, ..., 9", "P(place, value!)", ("P(1,0)", "P(0,7)"), "07"),
        ('"a", " "', "P(place, value!)", ('P(1," ")', 'P(0,"a")'), " a"),
        ("0, ..., 10", "P(place, value!)", ("P(1,1)", "P(0,0)"), "1 0"),
        ('"red", "dark red"', "P(place, value!)", ('P(1,"dark red")', 'P(0,"red")'), '"dark red" red'),
        ('A, "b), c"', "P(place, value)", ("P(1,A)", 'P(1,"b), c")'), 'P(1,A), P(1,"b), c")'),
        ("A, B", "P(place!, value)", (), "(none)"),
    ],
)
def test_a_text_determines_its_atoms(values, declaration, atoms, text):
    spelling = answers(values, declaration)
    assert spelling.text(reversed(atoms)) == text
    assert spelling.parse(text) == atoms


@pytest.mark.parametrize(
    ("declaration", "text", "message"),
    [
        ("P(place, value!)", "7", "expected 2 characters, with any leading zeros"),
        ("P(place, value!)", "7x", "'x' is none of 0, 1"),
        ("P(place, value)", "P(2, 0)", r"'P\(2,0\)' is no atom of P"),
        ("Q(place, value)", "", "unknown predicate 'P'"),
    ],
)
def test_a_text_that_is_no_answer_is_refused(declaration, text, message):
    with pytest.raises(RulesError, match=message):
        answers("0, ..., 9", declaration).parse(text)
