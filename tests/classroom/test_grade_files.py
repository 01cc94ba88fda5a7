"""What `grade` reads and writes: course systems' downloads, and the sheet of marks."""

import json
import unicodedata
import zipfile

import pytest

from handing_in import NAME, PAGED, RIGHT, gathered, hand_in, rows_of, zipped
from servinglab.classroom import files, marksheet
from servinglab.classroom.marksheet import Row
from servinglab.errors import BadInputError
from servinglab.paths import write_whole

LAB, SOLUTION, LESSON = (
    PAGED.notebook(kind, "en").read_bytes() for kind in ("lab", "solution", "lesson")
)
WORKSPACE = {
    f"servinglab-workspace/labs/en/{NAME}": LAB,
    f"servinglab-workspace/labs/ko/{NAME}": LAB,
    f"servinglab-workspace/labs/en/solutions/{NAME}": SOLUTION,
    f"servinglab-workspace/labs/en/.ipynb_checkpoints/{PAGED.slug}-checkpoint.ipynb": LAB,
    f"servinglab-workspace/notebooks/en/{NAME}": LESSON,
    f"__MACOSX/servinglab-workspace/labs/en/._{NAME}": b"\0",
}
# Each download, and each learner in it with the number of their copies.
DOWNLOADS = {
    "Moodle": (
        {
            f"김하나_101_assignsubmission_file/{NAME}": LAB,
            "김하나_101_assignsubmission_onlinetext/onlinetext.html": b"<p>",
            "김하나_102_assignsubmission_file_/lab.ipynb": LAB,
            f"Ayu Lestari_103_assignsubmission_file_{NAME}": LAB,
            "Budi_104_assignsubmission_file/work.zip": zipped(WORKSPACE),
            "Citra_105_assignsubmission_file/lab.pdf": b"%PDF",
        },
        {
            "김하나 (101)": 1,
            "김하나 (102)": 1,
            "Ayu Lestari (103)": 1,
            "Budi (104)": 2,
            "Citra (105)": 1,
        },
    ),
    "Canvas": (
        {
            f"kimhana_11_9001_{NAME}": LAB,
            f"kimhana_LATE_11_9002_{PAGED.slug}-1.ipynb": LAB,
            "kimhana_11_9003_shot.png": b"PNG",
            "김하나_12_9004_lab.ipynb": LAB,
            "budi_LATE_13_9005_work.zip": zipped(WORKSPACE),
            "LATE_anon_Ab3xY_9006_lab.ipynb": LAB,
        },
        {"kimhana (11)": 2, "김하나 (12)": 1, "budi (13)": 2, "anon_Ab3xY": 1},
    ),
    "Blackboard": (
        {
            "Lab 2_kim_h_attempt_2026-03-02-10-00-00.txt": b"Name: Kim",
            f"Lab 2_kim_h_attempt_2026-03-02-10-00-00_{NAME}": LAB,
            "Lab 2_kim_h_attempt_2026-03-03-09-00-00_lab.ipynb": LAB,
            f"{PAGED.slug}_lee_h_attempt_2026-03-02-10-00-00_{NAME}": LAB,
        },
        {"kim_h": 2, "lee_h": 1},
    ),
    "Brightspace": (
        {
            "index.html": b"<html>",
            f"501-77 - Mary-Jane Kim - Mar 2, 2026 1022 AM/{NAME}": LAB,
            f"501-77 - Mary-Jane Kim - Mar 3, 2026 905 PM/{NAME}": LAB,
            "502-77 - Budi - Mar 2, 2026 1130 AM - lab.ipynb": LAB,
        },
        {"Mary-Jane Kim (501)": 2, "Budi (502)": 1},
    ),
    "Google Classroom": (
        {
            f"Lab 2/{NAME}": LAB,
            f"Lab 2/{PAGED.slug}(1).ipynb": LAB,
            f"Lab 2/Ayu Lestari - {NAME}": LAB,
            "Lab 2/lab.ipynb": LAB,
            "Lab 2/lab (1).ipynb": LAB,
        },
        dict.fromkeys(["Lab 2-001", "Lab 2-001 (1)", "Ayu Lestari", "lab", "lab (1)"], 1),
    ),
    "GitHub Classroom": (
        {
            f"paging-submissions/paging-ayu/{NAME}": LAB,
            "paging-submissions/paging-ayu/README.md": b"#",
            "paging-submissions/paging-ayu/.git/HEAD": b"ref",
            f"paging-submissions/paging-budi/labs/en/{NAME}": LAB,
        },
        {"paging-submissions/ayu": 1, "paging-submissions/budi": 1},
    ),
    "by hand": (
        {"Ayu.zip": zipped({f"Ayu/{NAME}": LAB}), f"Budi\\{NAME}": LAB, f"../../Citra/{NAME}": LAB},
        {"Ayu": 1, "Budi": 1, "Citra": 1},
    ),
}


def learners(*paths):
    return {copies[0].learner: len(copies) for copies in gathered(*paths)}


@pytest.mark.parametrize("system", DOWNLOADS)
def test_a_download_gives_each_learner_once_packed_or_not(tmp_path, system):
    members, expected = DOWNLOADS[system]
    (download := tmp_path / "Lab 2-001.zip").write_bytes(zipped(members))
    assert learners(download) == expected
    assert list(tmp_path.iterdir()) == [download]
    if system not in ("Google Classroom", "by hand"):
        zipfile.ZipFile(download).extractall(tmp_path / "unpacked")
        assert learners(tmp_path / "unpacked") == expected


@pytest.mark.parametrize(
    "names",
    [
        [NAME, f"{PAGED.slug} (1).ipynb"],
        [f"week/{NAME}", f"week/{PAGED.slug} - Copy.ipynb"],
        [f"kim_{NAME}", f"kim/{NAME}"],
        ["lab_2026_1001_kim.ipynb", "lab_2026_1002_lee.ipynb"],
        [f"cs_2026_1001_all.zip/kim/{NAME}", f"cs_2026_1001_all.zip/lee/{NAME}"],
        [f"2025-2026 - Serving - Fall 2025/{name}/{NAME}" for name in ("kim", "lee")],
        [f"servinglab-workspace/labs/en/{NAME}", f"servinglab-workspace (1)/labs/en/{NAME}"],
    ],
)
def test_files_that_may_be_two_peoples_are_kept_apart(tmp_path, names):
    for name in names:
        write_whole(tmp_path / name, LAB)
    assert list(learners(tmp_path).values()) == [1, 1]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_members_of_one_name_are_both_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "class.zip", "w") as archive:
        for _person in range(2):
            archive.writestr(NAME, LAB)
    assert learners(tmp_path / "class.zip") == {"class": 1, "class #2": 1}


@pytest.mark.parametrize(
    "name", ["김하나".encode("cp949"), unicodedata.normalize("NFD", "김하나").encode()]
)
def test_korean_names_from_windows_and_macos(tmp_path, name):
    place = "#" * len(name)
    content = zipped({f"{place}/{NAME}": LAB}).replace(place.encode(), name)
    (tmp_path / "class.zip").write_bytes(content)
    assert learners(tmp_path / "class.zip") == {"김하나": 1}


def test_a_bad_archive_costs_only_its_own_row(tmp_path):
    deep = LAB
    for name in [NAME, *["inner.zip"] * files.DEEPEST_ARCHIVE]:
        deep = zipped({name: deep})
    members = {
        f"good/{NAME}": LAB,
        "cut.zip": zipped({NAME: LAB})[:200],
        "empty.zip": zipped({}),
        "deep.zip": deep,
        "odd.zip": zipped({NAME: LAB}, zipfile.ZIP_BZIP2),
        f"huge/{NAME}": b" " * 50_000_001,
    }
    (tmp_path / "class.zip").write_bytes(zipped(members))
    found = {
        each.learner.split("/")[0]: each.problem for [each] in gathered(tmp_path / "class.zip")
    }
    assert found.pop("good") == ""
    words = {"cut": "zip", "empty": "no files", "deep": "deep", "odd": "unusual", "huge": "50 MB"}
    assert {name: words[name] in problem for name, problem in found.items()} == dict.fromkeys(
        words, True
    )


@pytest.mark.parametrize("limit", ["MOST_FILES", "MOST_LISTED", "MOST_BYTES"])
def test_too_much_at_once_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 2)
    (tmp_path / "class.zip").write_bytes(zipped({f"{n}.ipynb": LAB for n in range(3)}))
    with pytest.raises(BadInputError, match="at most"):
        gathered(tmp_path)


def test_our_solutions_folder_is_no_work_but_a_learners_own_is(tmp_path):
    write_whole(tmp_path / "Ayu/labs/en/solutions" / NAME, SOLUTION)
    write_whole(tmp_path / "Budi" / NAME, SOLUTION)
    hand_in(tmp_path / "Citra/solutions" / NAME, blocks=RIGHT)
    found = {each.learner: (bool(each.cells), each.is_solution) for [each] in gathered(tmp_path)}
    assert found == {"Ayu": (False, False), "Budi": (True, True), "Citra": (True, False)}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lab_that_another_editor_saved_is_recognised(tmp_path, encoding):
    notebook = json.loads(hand_in(tmp_path / "x.ipynb", "ko", blocks=RIGHT).read_bytes())
    notebook["metadata"] = {}
    for cell in notebook["cells"]:
        del cell["id"]
    (tmp_path / "x.ipynb").write_text(json.dumps(notebook, ensure_ascii=False), encoding)
    [[submission]] = gathered(tmp_path)
    assert submission.chapter == PAGED
    assert RIGHT in [cell.source for cell in submission.cells]


def row(learner, status, file, **others):
    return Row(learner, PAGED.slug, "blocks", status, "", file, **others)


@pytest.mark.parametrize("separator", ",;\t")
def test_a_sheet_keeps_earlier_marks_and_the_instructors_own_cells(tmp_path, separator):
    lines = [
        "Week 2|||||||",
        "Score|Learner|chapter|exercise|status|detail|file|memo",
        f"=1+1|Kim Hana|{PAGED.slug}|blocks|wrong|a hint|in/lab.ipynb|김하나",
        "",
        f"2|7|{PAGED.slug}|blocks|wrong||in/007/{NAME}",
        f"3|Ayu|{PAGED.slug}|blocks|passed||in/Ayu/{NAME}|",
    ]
    sheet = tmp_path / "marks.csv"
    sheet.write_text("\n".join(lines).replace("|", separator))
    sheet.chmod(0o600)
    rows = [
        row("lab", "passed", tmp_path / "in/lab.ipynb"),
        row("007", "passed", tmp_path / "in/007" / NAME),
        row("Ayu", "error", tmp_path / "in/Ayu" / NAME, judged=False),
        row("Budi", "passed", tmp_path / "in/Budi" / NAME, warning="our_solution"),
    ]
    for _run in range(2):
        assert marksheet.add(sheet, rows) == []
    assert sheet.read_text("utf-8-sig").replace(separator, "|").splitlines() == [
        lines[0],
        f"{lines[1]}|warning",
        f"=1+1|Kim Hana|{PAGED.slug}|blocks|passed||in/lab.ipynb|김하나|",
        "",
        f"2|007|{PAGED.slug}|blocks|passed||in/007/{NAME}||",
        lines[5],
        f"|Budi|{PAGED.slug}|blocks|passed||in/Budi/{NAME}||our_solution",
    ]
    assert sheet.stat().st_mode & 0o777 == 0o600


def test_a_later_run_replaces_only_the_same_persons_mark(tmp_path):
    sheet, moodle = tmp_path / "marks.csv", f"Kim_1_assignsubmission_file/{NAME}"
    for folder, status, namesakes in (("a", "wrong", []), ("b", "passed", ["lab"])):
        rows = [
            row("Kim (1)", status, tmp_path / f"{folder}.zip" / moodle),
            row("lab", status, tmp_path / folder / "lab.ipynb"),
        ]
        assert marksheet.add(sheet, rows) == namesakes
    marks = [(each["learner"], each["status"]) for each in rows_of(sheet)]
    assert marks == [("Kim (1)", "passed"), ("lab", "wrong"), ("lab", "passed")]


@pytest.mark.parametrize("name", ["=A1", "+1", "-1", "@SUM(A1)", "\t=A1", "a;=A1", "a,=A1", "＝A1"])
@pytest.mark.parametrize("saved_with", ",;")
def test_no_name_becomes_a_formula(tmp_path, name, saved_with):
    (sheet := tmp_path / "marks.csv").write_text(saved_with.join(marksheet.COLUMNS))
    for _run in range(2):
        marksheet.add(sheet, [row(name, "passed", tmp_path / name / NAME)])
    for separator in ",;":
        [written] = rows_of(sheet, separator)
        cells = [*written.pop(None, []), *filter(None, written.values())]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@＝"))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"name,email\n", "not a sheet of marks"),
        (f"{','.join(marksheet.COLUMNS)}\n김하나".encode("cp949"), "not UTF-8"),
    ],
)
def test_another_file_is_not_written_over(tmp_path, content, message):
    (sheet := tmp_path / "roster.csv").write_bytes(content)
    with pytest.raises(BadInputError, match=message):
        marksheet.add(sheet, [row("Ayu", "passed", tmp_path / NAME)])
    assert sheet.read_bytes() == content
