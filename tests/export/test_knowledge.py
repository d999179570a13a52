import numpy as np
import pytest

from sensecert.errors import InvalidRequestError
from sensecert_export.knowledge import Knowledge


def test_labels_follow_chains_of_rules_and_stay_open_where_they_end():
    rules = "cat => pet.\npet => tame.\nwolf => !tame.\nfox => wild.\n2 cat => furry\n"
    knowledge = Knowledge.of(["cat", "wolf", "fox"], rules)
    assert (knowledge.attributes, knowledge.interior) == (("pet", "tame"), ("wild", "furry"))
    np.testing.assert_array_equal(
        knowledge.truth, [[1, 0, 0, 1, 1], [0, 1, 0, 0, 0], [0, 0, 1, np.nan, np.nan]]
    )


def test_a_table_becomes_rules_whatever_the_names():
    knowledge = Knowledge.from_table(["0", "50 km/h", "v"], {"round": ["0", "v"]})
    assert knowledge.truth[:, 3].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("classes", "rules", "cause"),
    [
        (["cat"], None, "two or more"),
        (["cat", "dogs"], "cat => !dog.", "class 'dogs'; did you mean 'dog'"),
        (["cat", "dog"], "cat => dog.", "forbid the class 'cat'"),
        (["cat", "dog"], "cat => => dog.", "rules.mln:1:"),
    ],
)
def test_rules_that_cannot_label_the_data_are_refused(classes, rules, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        Knowledge.of(classes, rules)


def test_the_atoms_of_a_level_get_no_sensor_and_each_class_implies_one():
    classes, rules = ["cat", "dog", "car"], "animal <=> cat v dog.\npurrs <=> cat.\ncar => !purrs.\n"
    knowledge = Knowledge.of(classes, rules, levels={"kind": ["car", "animal"]})
    assert (knowledge.atoms, knowledge.interior) == (("cat", "dog", "car", "purrs"), ("animal",))
    assert knowledge.levels["kind"].of_class == (1, 1, 0)
    for atoms, message in [
        (["animal", "purrs", "car"], "'cat' implies 2"),
        (["cat", "car"], "'dog' implies 0"),
        (["animl", "car"], "no rule mentions 'animl'"),
    ]:
        with pytest.raises(InvalidRequestError, match=message):
            Knowledge.of(classes, rules, levels={"kind": atoms})
    with pytest.raises(InvalidRequestError, match="levels need rules"):
        Knowledge.of(classes, levels={"kind": ["cat", "dog"]})
