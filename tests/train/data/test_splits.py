import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from pcp_priors.io.files import compute_sha256
from pcp_train.data.splits import find_leaked_rows, make_splits


def make_rows(labels, patients="", contents=None):
    digests = [compute_sha256(str(content).encode()) for content in contents or range(len(labels))]
    return pd.DataFrame({"label": labels, "patient": patients, "digest": digests})


def test_each_class_is_split_70_10_20_and_the_smallest_still_train():
    rows = make_rows(["a"] * 100 + ["b"] * 20 + ["c"] * 2 + ["d"])
    counts = pd.crosstab(rows["label"], make_splits(rows))[["train", "val", "test"]]
    assert counts.to_numpy().tolist() == [[70, 10, 20], [14, 2, 4], [1, 0, 1], [1, 0, 0]]


def test_patients_of_mixed_classes_still_give_a_stratified_split():
    rows = make_rows((["a"] * 3 + ["b"]) * 20 + ["a"] * 140, [f"p{i // 4}" for i in range(220)])
    fractions = pd.crosstab(rows["label"], make_splits(rows), normalize="index")
    assert fractions["test"].between(0.18, 0.22).all()


IMAGE = st.tuples(
    st.sampled_from("abc"), st.sampled_from(["", "p", "P", "q", "r", "s", "t"]), st.integers(0, 40)
)


@given(st.lists(IMAGE, min_size=1, max_size=40))
def test_patients_and_copies_stay_together_whatever_the_order_of_rows(images):
    rows = make_rows(*map(list, zip(*images, strict=True)))
    split = make_splits(rows)
    assert split.groupby(rows["digest"]).nunique().max() == 1
    assert (split.groupby(rows["patient"].str.lower()).nunique().drop("", errors="ignore") == 1).all()
    assert set(rows["label"][split == "train"]) == set(rows["label"])
    assert make_splits(rows[::-1]).sort_index().equals(split)


def test_a_leak_is_found_by_content_by_patient_and_by_way_of_a_copy():
    splits, patients, contents, leaks = zip(
        ("train", "p1", 0, ""),
        ("train", "", 1, ""),
        ("val", "p2", 2, ""),
        ("val", "p1", 3, "val"),
        ("test", " P1", 4, "test"),
        ("test", "p2", 5, "test"),
        ("test", "p3", 1, "test"),
        ("test", "p3", 6, "test"),
        ("test", "p4", 7, ""),
        ("test", "p4", 7, ""),
        ("test", "", 8, ""),
        strict=True,
    )
    rows = make_rows("a", patients, contents).assign(split=splits)
    for split in "val", "test":
        assert find_leaked_rows(rows, split).tolist() == [leak == split for leak in leaks]
