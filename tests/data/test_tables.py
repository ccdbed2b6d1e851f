import csv
import io

import numpy as np
import pandas as pd
import pytest
from helpers import patients, same_weights
from hypothesis import given
from hypothesis import strategies as st

import dglib
from dglib.data.tables import cells
from dglib.data.tables.preprocessor import TablePreprocessor

pytestmark = pytest.mark.filterwarnings("ignore::dglib.errors.DataWarning")
NAN = np.nan


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(text, encoding="utf-8", **options):
        path.write_bytes(text.encode(encoding))
        return dglib.load(path, **options)

    return read


def column(texts, separator=","):
    text = io.StringIO()
    rows = [("label", "domain", "x"), *((i % 2, "a", cell) for i, cell in enumerate(texts))]
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def test_a_small_table_by_hand(read):
    data = read("Age,DOMAIN, Label ,ward\n30,b,10,East\n,a,9,west\n50,a,10, east \n40,b,9,NA\n")
    assert (data.classes, data.domains) == ([9, 10], ["a", "b"])
    assert (data.y.tolist(), data.domain.tolist()) == ([1, 0, 1, 0], [1, 0, 0, 1])
    np.testing.assert_equal(data.x.values, [[30, 0], [NAN, 1], [50, 0], [40, NAN]])
    fitted = TablePreprocessor.fit(data.x, np.array([0, 1, 2]), image_size=0)
    encoded = fitted.transform(data.x)  # age, its gap, and "east"
    np.testing.assert_equal(encoded, [[-1, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0]])


@given(
    st.lists(
        st.tuples(
            st.none() | st.integers(-(10**8), 10**8).map(lambda n: n / 100),
            st.sampled_from(["plain", "a,b", "c;d", 'say "e"', "é\tf", "two\nlines"]),
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["{:.2f}", "{:,.2f}", " {:.12e} ", "${:,.2f}"]),
    st.booleans(),
    st.sampled_from(["", "NA", "#N/A", "n/a"]),
    st.sampled_from(["", "sep=;\n", 'The "label", by domain; 2024\n\n,,\n']),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    read, rows, separator, spelling, commas, gap, title, ending, case, quoting
):
    def spelt(value):
        text = gap if value is None else spelling.format(value)
        return text.translate(str.maketrans(".,", ",.")) if commas else text

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerow([*map(case, ["label", "x", "domain", "word"]), ""])
    writer.writerows([i % 2, spelt(x), "a", case(word), ""] for i, (x, word) in enumerate(rows))
    frame = pd.DataFrame(rows, columns=["x", "word"]).astype({"x": float})
    clean = dglib.load(frame.assign(label=frame.index % 2, domain="a"))
    assert read(title + text.getvalue(), "utf-8-sig").fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    "texts, separator, expected",
    [
        (["1,234", "12"], ",", [1234, 12]),
        (["1.234", "12"], ",", [1.234, 12]),
        (["1,234", "0,5"], ";", [1.234, 0.5]),
        (["1.234", "1.234,5"], ";", [1234, 1234.5]),
        (["0,123", "1\u00a0234,5", "1'000"], "\t", [0.123, 1234.5, 1000]),
        (["12", "(3.5)", "−2", ".5", "1,23,456"], ",", [12, -3.5, -2, 0.5, 123456]),
        (["(€3.5)", "4 €", "-€2"], ",", [-3.5, 4, -2]),
        (["12%", "(5%)"], ",", [0.12, -0.05]),
    ],
)
def test_numbers(read, texts, separator, expected):
    assert read(column(texts, separator)).x.values[:, 0].tolist() == expected


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%Y", "%B %d, %Y", "%Y/%m/%d %H:%M"],
)
def test_dates(read, spelling):
    texts = pd.to_datetime(["1970-01-02", "1971-02-25"]).strftime(spelling)
    data = read(column([*texts, ""]))
    np.testing.assert_equal(data.x.values[:, 0], [1, 365 + 31 + 24, NAN])


@given(st.text("0123456789.,-+eE%$ ()'", max_size=9))
def test_what_python_reads_as_a_number_has_that_value(text):
    found = cells.number(text, ".")
    try:
        assert found == float(text)
    except ValueError:
        assert isinstance(found, float)


@pytest.mark.parametrize(
    "text, message",
    [
        (column(["1,234", "5"], ";"), r"line 2, column 'x': '1,234' can be read as two numbers"),
        (column(["1", "2", "5 or 6 (?)"]), r"line 4, column 'x': '5 or 6 .*' is not a number"),
        (column(["1.5", "2.5", "3,5"]), r"line 4, column 'x': '3,5' is not a number"),
        (column(["01/02/2024", "03/02/2024"]), "'01/02/2024' can be read as two dates"),
        (column(["1", "inf"]), "line 3, column 'x' is infinite"),
        ("x,label,domain\n1,a,b\n\n2,,b\n", "line 4, column 'label' is empty"),
        ("x,label,domain\n1,a,b\nTotal,1\n", "line 3: 2 cells, where the header has 3"),
        ("x,label,domain\n1,5,a,b\n", "line 2: 4 cells"),
        ('label,domain,x\na,b,"open\nb,b,2\n', "line 2: .*quot"),
        ("x,X,label,domain\n1,2,a,b\n", "columns of the same name: 'x', 'X'"),
        ("Title\nx;outcome;domain\n1;a;b\n", "no column 'label'.*'outcome'.*--label"),
        ("x,label,domain\n", "has no rows"),
        ("", "is empty"),
        ("label,domain\na,b\n", "neither a column of features"),
        ("x,label,domain\n" + "".join(f"1,a,{i}\n" for i in range(1001)), "1,001 domains.*limit"),
        ("x,label,domain\n" + "".join(f"1,c{i},a\n" for i in range(2001)), "2,001 classes.*limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_table_that_cannot_be_trusted_is_refused_with_the_cause(read, text, message):
    with pytest.raises(dglib.DglibError, match=message):
        read(text)


def test_bytes_that_fit_no_known_encoding_are_named(read):
    with pytest.raises(dglib.DglibError, match="not UTF-8"):
        read("x,label,domain\n1,、,a\n", "cp932")


def test_options_name_columns_and_na_can_be_a_name(read):
    text = ",id,code,Region,y\n0,7,01,NA,None\n1,8,2,EU,mild\n"
    with pytest.warns(UserWarning, match="no name"):
        data = read(text, label="Y", domain="region", ignore=["ID"], categorical="code")
    assert (data.classes, data.domains) == (["None", "mild"], ["EU", "NA"])
    assert data.x.levels == {"code": ["01", "2"]} and list(data.x.kinds) == ["code"]


def test_csv_parquet_and_a_dataframe_are_the_same_data(tmp_path):
    frame = patients()
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    found = [dglib.load(source) for source in (frame, tmp_path / "t.csv", tmp_path / "t.parquet")]
    assert len({data.fingerprint for data in found}) == 1
    assert list(found[0].x.kinds.values()) == ["number", "category", "category", "date"]


def test_nothing_in_the_target_reaches_the_encoding_or_the_weights():
    frame = patients()
    other = frame.copy()
    other.loc[frame["domain"] == "d", ["dose", "ward", "seen"]] = 1e9, "annex", pd.NaT
    a, b = (dglib.train(each, "d", steps=10, progress=False) for each in (frame, other))
    assert a.result["columns"] == b.result["columns"] and same_weights(a, b)
    assert a.target_accuracy != b.target_accuracy


def test_accents_and_full_width_letters_have_one_form(read):
    data = read("ward,label,domain\nS\u00fcd,ill,a\nSu\u0308d,ｉｌｌ,a\nＳÜＤ,well,b\n")
    assert data.x.levels == {"ward": ["s\u00fcd"]} and data.y.tolist() == [0, 0, 1]
