"""`config.pbtxt` as people write and save it. No server is needed."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servinglab import BadInputError, check_config, write_config
from triton_support import CONFIG

MISTAKES = [
    (CONFIG + "dynamic_batchin {}", "line 6: .* Did you mean `dynamic_batching`"),
    (CONFIG.replace("TYPE_FP32", "FP32", 1), "line 3: .* Did you mean `TYPE_FP32`"),
    (CONFIG.replace("8", '"8"'), "line 2: "),
    (CONFIG + "max_batch_size: 4", "line 6: .*multiple"),
    (CONFIG + "dynamic_batching {\n\n", "line 6: Expected"),
    (CONFIG.replace('"scores"', "“scores”"), "line 4: .*U.201C"),
    (CONFIG.replace("size: ", "size:\u00a0"), "line 2: .*U.00A0"),
    (CONFIG.replace(", dims: [ 3 ]", ""), "line 4: This tensor needs `dims`"),
    (CONFIG.replace("[ 3 ]", "[ 0 ]"), "line 4: .*must be positive"),
    (CONFIG + "dynamic_batching { preferred_batch_size: [ 16 ] }", "line 6: A preferred size"),
    (
        "# dynamic_batching is below\n" + CONFIG.replace("8", "0") + "dynamic_batching {}",
        "line 7: .*above 0",
    ),
    # Settings that tutorials recommend, and that do not exist or do nothing.
    ("optimization { priority: [ PRIORITY_MAX, PRIORITY_MIN ] }", "line 1: "),
    ("optimization { input_parallelism: 4 }", "no field `input_parallelism`"),
    ("optimization { eager_mode: true }", "no field `eager_mode`"),
    ("dynamic_batching { sequence_window: 30 }", "no field `sequence_window`"),
    (
        CONFIG + 'parameters { key: "max_batch_size" value { string_value: "4" } }',
        "line 6: .*no effect",
    ),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_mistake_is_named_with_its_line(text, message, newline):
    with pytest.raises(BadInputError, match=message):
        check_config(text.replace("\n", newline))


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.replace("\n", "\r\n").encode(),
        f"# 설정 “one”\n{CONFIG}".encode(),
        f"# 설정\n{CONFIG}".encode("cp949"),
        CONFIG.rstrip().replace(" ", "\t").encode(),
    ],
)
def test_files_that_triton_reads_give_the_same_config(saved, tmp_path):
    (tmp_path / "config.pbtxt").write_bytes(saved)
    for form in (tmp_path, tmp_path / "config.pbtxt", str(tmp_path / "config.pbtxt")):
        assert check_config(form) == check_config(CONFIG)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (codecs.BOM_UTF8 + CONFIG.encode(), "line 1: .*byte-order mark"),
        (CONFIG.encode("utf-16"), "UTF-16"),
        (CONFIG.encode("utf-16-le"), "UTF-16"),
        (f"# digits\n{CONFIG}".replace("\n", "\r").encode(), "lone CR"),
        (b"#" * 2**21, "larger than 1 MiB"),
        (f'{CONFIG}name: "other"'.encode(), "line 6: `name` must equal the folder's name"),
    ],
    ids=["bom", "utf-16", "utf-16-le", "cr", "huge", "name"],
)
def test_files_that_triton_refuses_have_the_cause_named(saved, cause, tmp_path):
    (tmp_path / "config.pbtxt").write_bytes(saved)
    with pytest.raises(BadInputError, match=cause):
        check_config(tmp_path)


def test_pasted_text_is_saved_in_a_form_that_triton_reads(tmp_path):
    write_config(tmp_path / "new", "\ufeff" + CONFIG.replace("\n", "\r\n"))
    assert (tmp_path / "new/config.pbtxt").read_bytes() == CONFIG.encode()


def test_a_mistake_leaves_the_saved_config_alone(tmp_path):
    write_config(tmp_path, CONFIG)
    with pytest.raises(BadInputError):
        write_config(tmp_path, "max_batch: 4")
    assert (tmp_path / "config.pbtxt").read_text() == CONFIG


def test_a_folder_in_the_configs_place_is_named(tmp_path):
    (tmp_path / "config.pbtxt").mkdir()
    with pytest.raises(BadInputError, match="is a folder"):
        write_config(tmp_path, CONFIG)


def test_settings_that_only_the_container_can_load_are_checked_too():
    text = """platform: "tensorrt_plan"
    instance_group [ { count: 2, kind: KIND_GPU, gpus: [ 0 ] } ]
    optimization { cuda { graphs: true } }"""
    assert check_config(text).optimization.cuda.graphs
    with pytest.raises(BadInputError, match=r"line 2: .*Did you mean `KIND_GPU`"):
        check_config(text.replace("KIND_GPU", "KIND_GPUS"))


@given(
    st.integers(0, len(CONFIG)), st.integers(0, 12), st.text('{}[]<>:,"\\#\n-0é\0x ', max_size=6)
)
def test_a_damaged_config_parses_or_is_refused_with_a_line(start, cut, noise):
    try:
        parsed = check_config(CONFIG[:start] + noise + CONFIG[start + cut :])
    except BadInputError as error:
        assert str(error).startswith("config.pbtxt, line ")
    else:
        assert all(port.name and port.dims for port in [*parsed.input, *parsed.output])
