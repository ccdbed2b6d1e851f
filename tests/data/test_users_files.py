"""Files as people have them: each is read as its owner meant, or the doubt is named."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import write_images
from PIL import Image

import dglib
from dglib.data.inspection import inspect

pytestmark = pytest.mark.filterwarnings("ignore::dglib.errors.DataWarning")


@pytest.fixture
def table():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)).round(3), columns=[*"ab"])
    return frame.assign(domain=np.repeat([*"xyz"], 40), label=(frame.a > 0).astype(int))


def remarks(source, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dglib.load(source, **options)
    return " ".join(str(each.message) for each in caught)


def test_split_folders_give_their_split(tmp_path):
    classes = [f"{part}/{label}" for part in ("Train", "val") for label in ("cat", "dog")]
    data = dglib.load(write_images(tmp_path, classes=classes))
    assert data.classes == ["cat", "dog"] and data.domains == [*"abcd"]
    assert [name.split("/")[1] for name in data.x[data.split("a", 0)[1]].names] == ["val"] * 8


@pytest.mark.parametrize("domains, level", [("ab", "images/"), (["all/a", "all/b"], "")])
def test_a_folder_that_all_share_is_neither_domain_nor_class(tmp_path, domains, level):
    data = dglib.load(write_images(tmp_path, domains, [f"{level}cat", f"{level}dog"]))
    assert data.classes == ["cat", "dog"] and data.domains == ["a", "b"]


def test_a_manifest_trains_on_its_images_and_predict_keeps_its_columns(folder, dglib_command):
    files = sorted(path.relative_to(folder) for path in folder.glob("*/*/*.png"))
    rows = [(file.as_posix(), *file.parts[:2], f"00{n}") for n, file in enumerate(files)]
    pd.DataFrame(rows, columns=["file", "domain", "label", "id"]).to_csv(folder / "m.csv")
    data, same = dglib.load(folder / "m.csv"), dglib.load(folder)
    assert list(data.x.names) == list(same.x.names) and data.y.tolist() == same.y.tolist()
    assert dglib_command("train pictures/m.csv --preset smoke --out run")[0] == 0
    assert dglib_command("predict run pictures/m.csv --keep id --probabilities --out p.csv")[0] == 0
    found = pd.read_csv("p.csv", dtype={"id": str})
    assert found.id.tolist() == [row[3] for row in rows]
    p = dglib.Run.open("run").predict_proba([folder / file for file in files])
    np.testing.assert_allclose(found[["p_cat", "p_dog"]], p, atol=1e-5)


@pytest.mark.parametrize("lists", ["", "pictures", "lists", "pictures/splits"])
def test_lists_may_sit_beside_or_above_their_images(folder, tmp_path, lists):
    (tmp_path / lists).mkdir(exist_ok=True)
    for domain in "abcd":
        lines = [f"{domain}/{label}/0.png {n}\n" for n, label in enumerate(["cat", "dog"])]
        (tmp_path / lists / f"{domain}.txt").write_text("".join(lines))
    data = dglib.load(tmp_path / lists / "a.txt")
    assert data.x.root.samefile(folder) and data.y.tolist() == [0, 1]


def test_further_pages_of_a_tiff_are_said_to_be_unread(folder):
    page = Image.new("RGB", (8, 8))
    page.save(folder / "a/cat/scan.tif", save_all=True, append_images=[page])
    assert "first" in " ".join(inspect(dglib.load(folder)).warnings)


def test_a_workbook_and_both_kinds_of_parquet_are_the_same_table(table, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["Exported in May"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Visits", index=False, startrow=2)
    table.set_index("domain").to_parquet(tmp_path / "indexed.parquet")
    table.to_parquet(tmp_path / "spark", partition_cols=["domain"], index=False)
    (tmp_path / "spark/_SUCCESS").touch()
    for name in "t.xlsx", "indexed.parquet", "spark":
        assert dglib.load(tmp_path / name).fingerprint == dglib.load(table).fingerprint


@pytest.mark.parametrize("name", ["t.json", "t.sav", "t.zip", "t.jsonl.gz"])
def test_an_unsupported_format_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"\xff\x00")
    with pytest.raises(dglib.DglibError, match="does not read"):
        dglib.load(tmp_path / name)


def test_an_unknown_label_is_not_a_third_class(table, tmp_path):
    table.assign(label=table.label.astype(str).mask(table.b > 1, "NA")).to_csv(tmp_path / "t.csv")
    with pytest.raises(dglib.DglibError, match="'NA', among labels that are numbers"):
        dglib.load(tmp_path / "t.csv")


def test_nor_is_one_among_words_and_whole_numbers_are_not_taken_for_classes(table):
    words = table.label.map({0: "well", 1: "ill"})
    with pytest.raises(dglib.DglibError, match="'N/A', which means unknown"):
        dglib.load(table.assign(label=words.mask(table.b > 1, "N/A")))
    assert "None" in dglib.load(table.assign(label=words.mask(table.b > 1, "None"))).classes
    with pytest.raises(dglib.DglibError, match="--task regression"):
        dglib.load(table.assign(label=(50 + 10 * table.a).round().astype(int)))


def test_a_judgement_is_stated_until_its_owner_settles_the_column(table):
    assert remarks(table) == ""
    weights = table.assign(weight=[f"{70 + a:.1f} kg" for a in table.a])
    assert "'weight', the unit is dropped" in remarks(weights)
    assert remarks(weights, categorical="weight") == ""
    assert "'code' is left out" in remarks(table.assign(code=[f"k{n}" for n in range(120)]))
    visits = table.assign(who=[f"p{n // 4}" for n in range(120)])
    assert "'who' is taken to name patients" in remarks(visits)
    assert remarks(visits, group="who") == ""


def test_many_notes_take_a_few_short_lines_and_inspect_has_the_rest(table):
    odd = {
        f"{'long name ' * 40}{n}": table.a.abs().mask(table.b > 1, -999 - 9000 * n)
        for n in range(20)
    }
    assert len(remarks(table.assign(**odd))) < 1400 and "has 16 more" in remarks(
        table.assign(**odd)
    )
    assert len(inspect(dglib.load(table.assign(**odd))).warnings) == 20


def test_inspect_names_a_column_that_is_constant_or_empty_in_one_domain(table):
    table.loc[table.domain == "x", "a"], table.loc[table.domain == "y", "b"] = 0, np.nan
    found = str(inspect(dglib.load(table)))
    assert "'a' is constant in x" in found and "'b' is empty in y" in found


def test_predict_reads_a_decimal_comma_as_training_did(table, tmp_path):
    kilos = (1.75 + table.a / 2).clip(0.2)
    table.assign(a=[f"{kg:.3f}".replace(".", ",") for kg in kilos]).to_csv(tmp_path / "t.csv")
    (tmp_path / "new.csv").write_text('a,b\n"1,250",0\n')
    run = dglib.train(tmp_path / "t.csv", None, "linear")
    meant = run.predict_proba(pd.DataFrame({"a": [1.25], "b": [0.0]}))
    np.testing.assert_array_equal(run.predict_proba(tmp_path / "new.csv"), meant)
    assert meant[0, 0] > 0.9


def test_a_texts_words_are_learnt_from_the_sources_alone(table):
    rng, filler = (
        np.random.default_rng(0),
        ["the", "a", "it", "was", "we", "and", "so", "this", "that", "very"],
    )
    notes = [
        " ".join([*rng.choice(filler, 5), ["Awful", "lovely!"][label], f"from{domain}"])
        for label, domain in zip(table.label, table.domain, strict=True)
    ]
    run = dglib.train(table.drop(columns=[*"ab"]).assign(notes=notes), "z", "linear")
    (column,) = run.result["columns"]
    assert set(column["words"]) == {*filler, "awful", "lovely", "fromx", "fromy"}
    assert run.target_accuracy == 1
    assert list(run.predict(pd.DataFrame({"notes": ["LOVELY day", "awful"]}))) == [1, 0]


def test_predict_names_a_category_that_training_never_met_and_a_row_of_nothing(table):
    run = dglib.train(table.assign(ward=np.resize(["East", "West"], 120)), None, "linear")
    with pytest.warns(UserWarning, match="'ward' has 'east.', which"):
        run.predict(table[:2].assign(ward=["East.", "WEST"]))
    with pytest.warns(UserWarning, match="Row 2 has no value"):
        run.predict(pd.DataFrame({"a": [1, None], "b": [1, None], "ward": ["East", "-"]}))
