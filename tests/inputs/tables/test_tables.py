from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boldsam.data import load, split
from boldsam.errors import InputError
from boldsam.examples.labelled import digest_of
from boldsam.inputs.arrays.scaling import Scaling

CLEAN = "a,größe,kind\n" + "".join(f"{n}.5,{-n},{'xy'[n % 2]}\n" for n in range(20))


def table(content, name="t.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load(name, **{"label": "kind"} | options)


def test_every_row_arrives_with_its_label():
    data = table(CLEAN)
    assert (data.columns, data.classes, len(data.test)) == (("a", "größe"), ("x", "y"), 4)
    rows = [
        (*x, y)
        for part in (data.train, data.test)
        for x, y in zip(part.inputs, part.labels, strict=True)
    ]
    assert sorted(rows) == [(n + 0.5, -n, n % 2) for n in range(20)]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", "|"),
        CLEAN.replace("-", "−"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        '\ufeff"sep=,"\r\n' + CLEAN,
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        "\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("ö", "o\u0308").replace("kind", "Kind"),
        '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    ],
)
def test_a_table_as_people_save_it(saved):
    data, clean = table(saved, "other.CSV"), table(CLEAN)
    assert (digest_of(data), data.columns) == (digest_of(clean), clean.columns)


def test_bytes_that_are_no_utf8_are_read_and_stay_apart():
    data = table(CLEAN.replace("x\n", "bär\n").replace("y\n", "bör\n").encode("cp1252"))
    assert digest_of(data) == digest_of(table(CLEAN, "clean.csv"))
    assert data.classes == (r"b\xe4r", r"b\xf6r")


@pytest.mark.parametrize("gap", ["", "NA", "?", "nan", pd.NA, pd.NaT, None, np.nan])
def test_a_missing_label_is_no_class(gap):
    frame = pd.DataFrame({"a": np.arange(18) / 4, "label": ["none", "Null", gap] * 6}, dtype=object)
    with pytest.warns(UserWarning, match="with no label, 6 of 18.*row 2"):
        data = load(frame)
    assert data.classes == ("Null", "none")
    assert values_of(data) == [at / 4 for at in range(18) if at % 3 < 2]


def test_a_label_that_looks_missing_can_be_kept():
    assert table(CLEAN.replace("y\n", "NA\n"), categorical="kind").classes == ("NA", "x")


def test_a_parquet_column_of_bytes_is_named():
    frame = pd.DataFrame({"a": np.arange(20) / 4, "raw": b"\0\1", "label": [0, 1] * 10})
    frame.to_parquet("t.parquet")
    with pytest.raises(InputError, match=r"'raw' of .* holds bytes"):
        load("t.parquet")
    assert load("t.parquet", ignore="raw").columns == ("a",)


def test_rows_without_a_header_are_never_read_a_column_off():
    rows = "".join(f"{'xy'[n % 2]},{n}.5,{-n},7\n" for n in range(20))
    names = list(table(rows, no_header=True, label=1, ignore="4").columns)

    def read(row):
        Path("new.csv").write_text(row)
        return next(Scaling([0, 0], [1, 1], names).examples("new.csv", (2,))).tolist()

    assert read("?,1,2,7") == read("1,2") == [1, 2]
    with pytest.raises(InputError, match="has 3 columns, and the model's table had 4"):
        read("1,2,7")


def test_an_unnamed_index_column_is_no_input():
    indexed = "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines()))
    with pytest.warns(UserWarning, match="has no name"):
        assert digest_of(table(indexed, "other.csv")) == digest_of(table(CLEAN))


def test_numbered_classes_sort_as_numbers_however_they_are_written():
    content = CLEAN.replace("x\n", "10\n").replace("y\n", "9\n").replace("9\n", "+9.0e0\n", 3)
    assert table(content).classes == ("9", "10")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("\n3.5", "\nx1"), {}, r"t\.csv, row 5: 'x1' in column 'a' is not a"),
        (
            CLEAN.replace(".5", "x"),
            {"window": 2, "time": "none"},
            "row 2: '0x' in column 'a' .* --ignore",
        ),
        (CLEAN.replace("\n3.5", "\n1e99"), {}, "row 5: '1e99'"),
        (CLEAN.replace("\n3.5", "\n3,5"), {}, "row 5: it has 4 cells"),
        (CLEAN.replace(",", ";").replace(".", ",", 1), {}, r"row 3: '1\.5' .* like 1234,5"),
        (CLEAN.replace("-3,y", '-3,"y'), {}, "row 5: a quote is left open"),
        (CLEAN.replace("\n", ",\n").replace("\n3.5", "\n3,5"), {}, "row 5: it has 5 cells"),
        ("a,kind\n1,NA\n2,\n", {}, "row 2: 'NA' in column 'kind' is no label"),
        (CLEAN.replace("a,", "größe,"), {}, "'größe' twice"),
        (CLEAN.replace("x\n", "yes\n").replace("y\n", "Yes\n"), {}, "both 'Yes' and 'yes'"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (CLEAN, {"label": "type"}, r"t\.csv has no column 'type'"),
        (CLEAN, {"label": None}, "with --label"),
        (CLEAN, {"group": "site"}, "no column 'site'"),
        (CLEAN, {"ignore": ["a", "größe"]}, "no column of inputs"),
        (CLEAN, {"image_size": 8}, "image_size is for images"),
        ("a,kind\n" + "".join(f"1,{n}.25\n" for n in range(50)), {}, "--task regression"),
        ("a,kind\n", {}, "no rows"),
        ("", {}, "is empty"),
    ],
)
def test_a_mistake_is_named(content, options, message):
    with pytest.raises(InputError, match=message):
        table(content, **options)


def test_no_group_spans_two_splits():
    sites = np.random.default_rng(0).integers(40, size=400)
    rows = "".join(
        f"{site},site {site},{(site + (n % 9 == 0)) % 2}\n" for n, site in enumerate(sites)
    )
    data = table("a,site,kind\n" + rows, group="site")
    parts = [*split(data, 0.2, seed=1), data.test]
    members = [set(part.inputs.ravel()) for part in parts]
    assert data.columns == ("a",) and sum(map(len, members)) == len(set().union(*members)) == 40
    assert np.allclose([len(part) for part in parts], [256, 64, 80], atol=15)


def test_a_test_file_is_read_by_its_column_names():
    Path("set").mkdir()
    Path("set/train.csv").write_text(CLEAN, "utf-8")
    Path("set/test.csv").write_text("kind,größe,a\ny,1,2\n", "utf-8")
    test = load("set", label="kind").test
    assert (test.inputs.tolist(), test.labels.tolist()) == ([[2, 1]], [1])
    Path("set/test.csv").write_text("kind,größe,a\ny,-1,2\n", "utf-8")
    with pytest.raises(InputError, match="the group '-1' is in both"):
        load("set", label="kind", group="größe")


def test_the_only_group_with_a_class_stays_in_training():
    for home in range(10):
        rows = "".join(f"{n},{n // 20},{int(n // 20 == home and n % 20 < 8)}\n" for n in range(200))
        data = table("a,site,kind\n" + rows, f"{home}.csv", group="site")
        assert split(data, 0.3)[0].labels.sum() == 8


def column(*cells, separator=";", beside="7"):
    rows = [separator.join([cell, beside, "xy"[at % 2]]) for at, cell in enumerate(cells)]
    return "\n".join([separator.join(["a", "b", "kind"]), *rows])


def values_of(data):
    return sorted(np.concatenate([data.train.inputs, data.test.inputs])[:, 0].tolist())


def predicted(content):
    Path("new.csv").write_text(content, "utf-8")
    rows = Scaling([0], [1], ["a"]).examples("new.csv", (1,))
    return [row.item() for row in rows]


WHOLES = [str(900 + n % 100) for n in range(150)]


def test_a_point_that_may_mark_thousands_is_refused_wherever_it_stands():
    for read in (table, predicted):
        with pytest.raises(InputError, match=r"row 152: '1\.019' in column 'a' is ambiguous"):
            read(column(*WHOLES, "1.019"))


@pytest.mark.parametrize(
    "content",
    [
        column(*WHOLES, "1.125", beside="0.5"),
        column(*WHOLES, "1,125"),
        column(*WHOLES, "1.125", separator="\t"),
        column(*(f"{n}.125" for n in range(1, 30))),
    ],
)
def test_a_lesser_doubt_is_named_each_time(content):
    Path("t.csv").write_text(content)
    for _ in range(2):
        with pytest.warns(UserWarning, match="'1.125' in column 'a' is ambiguous"):
            assert values_of(load("t.csv", label="kind"))[0] == 1.125


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1.125", "0.5"], ";", [0.5, 1.125]),
        (["1.125"], ",", [1.125]),
        (["1,5"], ";", [1.5]),
        (["1,125", "2,5E-1"], ";", [0.25, 1.125]),
        (["-1.234,5", "-1\xa0235,5"], ";", [-1235.5, -1234.5]),
    ],
)
def test_a_mark_that_first_shows_far_down_is_understood(cells, separator, expected):
    content = column(*WHOLES, *cells, separator=separator)
    assert values_of(table(content))[: len(cells)] == expected
    assert sorted(predicted(content))[: len(cells)] == expected


@pytest.mark.parametrize(
    "title", ["Readings\n", "Kind\n\n", "Readings, March; all\nin mm,,\n", "Readings,,\n,,\n"]
)
@pytest.mark.parametrize("separator", ",;")
def test_a_title_above_the_header_is_left_out_with_a_word(title, separator):
    content = title + CLEAN.replace(",", separator)
    with pytest.warns(UserWarning, match="above the header"):
        assert digest_of(table(content, "other.csv")) == digest_of(table(CLEAN))
    with pytest.warns(UserWarning, match="above the header"):
        assert predicted(content) == [n + 0.5 for n in range(20)]
    with pytest.raises(InputError, match="with --label: its header row names a, größe, kind"):
        table(content, label=None)


GRADES = "a,kind\n" + "".join(f"{n},{['good', 'broken'][n % 2]}\n" for n in range(60))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("61,good.\n", r"'good\.' \(t\.csv, row 62\) .* looks like 'good'"),
        ("61,good.\n62,good.\n63,good.\n64,good.", "looks like 'good'"),
        ("1770,Total\n", r"'Total' \(t\.csv, row 62\) .* has one example"),
        ("61,br", "'br' .* has one example"),
        ("61,brokn\n62,brokn\n", "has 2 examples, and looks like 'broken'"),
        ("61,borken\n62,borken\n", "has 2 examples, and looks like 'broken'"),
        ("61,brok\n62,brok\n", "has 2 examples, and looks like 'broken'"),
    ],
)
def test_a_stray_label_is_named(last, message):
    with pytest.warns(UserWarning, match=message):
        table(GRADES + last)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("common", "rare"),
    [
        ("broken", "rusty"),
        ("normal", "abnormal"),
        ("typical", "atypical"),
        ("fault1", "fault2"),
        ("type a", "type b"),
        ("gradeA", "gradeB"),
    ],
)
def test_a_rare_class_is_no_stray(common, rare):
    content = GRADES.replace("broken", common) + f"61,{rare}\n62,{rare}\n"
    assert set(table(content).classes) == {common, "good", rare}


@pytest.mark.filterwarnings("error")
def test_groups_of_two_numbers_are_not_taken_for_each_other():
    rows = "".join(f"{n},{n % 12}_{n // 12 % 12},{n // 144}\n" for n in range(288))
    table("a,site,kind\n" + rows, group="site")


@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize(("usual", "odd"), [("0.5", "7,5"), ("0,5", "7.5")])
def test_the_later_decimal_mark_is_the_one_that_is_named(separator, usual, odd):
    with pytest.raises(InputError, match=f"row 152: '{odd}' in column 'a'"):
        table(column(*[usual] * 150, odd, separator=separator))


def test_two_spellings_of_a_group_are_named():
    rows = "".join(f"{n},S{n // 4:02},{n % 2}\n" for n in range(80))
    with pytest.warns(UserWarning, match="the groups 's1' and 'S01'"):
        table("a,site,kind\n" + rows + "99,s1,0\n", group="site")


def test_a_row_of_totals_is_named_in_predictions():
    with pytest.warns(UserWarning, match="is the sum of the others"):
        assert predicted("time,a\n1,1\n2,2\n3,4\nTotal,7\n") == [1, 2, 4, 7]


def test_a_column_that_float32_flattens_is_named():
    with pytest.warns(UserWarning, match="column 'a' .* from 1700000000 to 1700019019"):
        table(column(*(str(1_700_000_000 + n * 7 % 20 * 1001) for n in range(20))))
    with pytest.raises(InputError, match=r"column 'a' .* from 1700000000 to 1700000019"):
        table(column(*(str(1_700_000_000 + n * 7 % 20) for n in range(20))))
    windows = np.random.default_rng(0).normal(size=(20, 9, 2)) + np.array([0, 1e9])
    np.savez("a.npz", x=windows, y=np.arange(20) % 2)
    with pytest.raises(InputError, match="column 1 of x in"):
        load("a.npz")


def test_test_files_that_cannot_score_are_named():
    Path("set").mkdir()
    Path("set/train.csv").write_text(GRADES)
    Path("set/test.csv").write_text("a\n1\n")
    with pytest.warns(UserWarning, match=r"test\.csv: it has no column 'kind'"):
        assert len(load("set", label="kind").test) == 12
    Path("set/test.csv").write_text("a,kind\n1,rusty\n2,rusty\n")
    with pytest.warns(UserWarning, match=r"'rusty' is in \S*test\.csv alone"):
        load("set", label="kind")
