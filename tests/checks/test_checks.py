"""What checks say, apart from any server. test_labs.py tries them on the real ones."""

import json
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from servinglab import ServerError, start_fault_proxy
from servinglab.checks import paged_attention, start_here, triton_clients
from servinglab.checks.observe import Usage
from servinglab.checks.outcome import agrees, number
from servinglab.checks.own_traffic import Exchange
from servinglab.i18n import speaking


def test_hints_are_in_the_learners_language():
    hints = set()
    for language in ("en", "ko", "id"):
        with speaking(language):
            hints.add(paged_attention.blocks_needed(lambda tokens, size: tokens // size).message)
    assert len(hints) == 3
    assert all("100" in hint for hint in hints)


def test_a_learners_text_stays_text_in_a_hint():
    def hostile(tokens, size):
        raise ValueError("<img src=x onerror=alert(1)> {oops} `<b>`")

    page = paged_attention.blocks_needed(hostile)._repr_mimebundle_()[0]["text/html"]
    assert "&lt;img" in page
    assert "<img" not in page
    assert "<b>" not in page


@pytest.mark.parametrize("answer", ["4", True, float("nan"), [4]])
def test_an_answer_that_is_no_number_is_wrong(answer):
    assert "should be a number" in paged_attention.blocks_needed(lambda *_: answer).message


@pytest.mark.parametrize("four", [np.int32(4), np.float32(4), np.array(4), Decimal(4), Fraction(4)])
def test_any_kind_of_number_is_a_number(four):
    assert number(four) == 4


@pytest.mark.parametrize(
    ("value", "sensible", "too_coarse_or_off"),
    [
        (0.34375, [0.344, 0.3438, 0.3437, 0.34, float(np.float32(0.344))], [0.3, 0.35, 0.343, 0]),
        (42.857, [43, 42.9, 42.86], [42, 40, 42.8]),
        (19 / 3, [6.3, 6.33], [6, 7]),
        (0.0001425, [0.000142, 0.000143, 0.00014], [0.0001, 0]),
        (4, [4.0], [4.04, 3.96, 5]),
        (1152, [1152.0], [1151, 1150, 1152.4]),
        (0, [0.0], [0.001]),
    ],
)
def test_sensible_rounding_agrees_and_nothing_else_does(value, sensible, too_coarse_or_off):
    assert [each for each in sensible + too_coarse_or_off if agrees(each, value)] == sensible


@pytest.mark.parametrize(("greedy", "status"), [(True, "passed"), (False, "wrong")])
def test_on_a_class_server_rounding_is_not_the_learners_fault(greedy, status, monkeypatch):
    answers = iter("abcde")

    def counted(_server, _function, question):
        answer = next(answers)
        reply = json.dumps({"choices": [{"message": {"content": answer}}]}).encode()
        return answer, Usage(1, len(question), 20, [Exchange({"temperature": 1 - greedy}, reply)])

    monkeypatch.setattr(start_here, "counted", counted)
    assert start_here.ask_repeatably(str, None).status == status


def test_a_server_that_has_ended_is_an_error_and_not_a_wrong_answer():
    with start_fault_proxy("http://127.0.0.1:1") as ended:
        pass
    with pytest.raises(ServerError, match="not running"):
        triton_clients.json_body(lambda seconds: 1 / 0, ended)
