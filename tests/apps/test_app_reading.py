"""Which texts get a verdict, by the real tokenizer."""

import unicodedata

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from app_support import small_repository
from servinglab.apps.three_tier.api.catalogue import Model
from servinglab.apps.three_tier.api.failure import Failure
from servinglab.apps.three_tier.api.reading import Reader

UNREADABLE = [
    *("이 영화 정말 최고예요", unicodedata.normalize("NFD", "정말 좋아요"), "최악", "ㅋㅋㅋ"),
    *("This movie is 최악", "😍😍😍", "Great 😡", "★☆☆☆☆", "12345", "?!", "\u200b", "Ｇｒｅａｔ"),
    *("Makanannya tidak enak dan pelayanannya buruk", "Film ini sangat bagus", "jelek"),
    *("Это ужасно", "这个电影很差", "とても良い", "asdfgh qwerty zxcv", "a" * 200),
]
READABLE = [
    *("Good.", "Dirty, loud and overpriced.", "Underwhelming and overhyped.", "It’s a 10/10!"),
    *("A naïve café — “charming”, they said…", "WORST. HOTEL. EVER.", "I didn't like it :("),
]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Model(small_repository(tmp_path_factory.mktemp("models")) / "sentiment").reader


@pytest.mark.parametrize("text", UNREADABLE, ids=range(len(UNREADABLE)))
def test_what_is_noise_to_the_model_is_refused(text, reader):
    with pytest.raises(Failure, match="cannot read"):
        reader.unread(text)


@pytest.mark.parametrize("text", READABLE)
def test_english_as_people_write_it_is_read_whole(text, reader):
    assert reader.unread(text) == []


def test_a_few_missed_words_are_named(reader):
    assert reader.unread("We loved the 김치 and all of the other dishes 😍") == ["김치", "😍"]
    assert reader.unread("Best pizza ever 😍") == ["😍"]
    assert reader.unread("Great value 👍") == ["👍"]


def test_a_model_for_korean_reads_korean():
    pieces = ["[UNK]", "정말", "좋", "##았", "##다"]
    tokenizer = Tokenizer(models.WordPiece({p: n for n, p in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    assert Reader(tokenizer).unread("정말 좋았다") == []
    with pytest.raises(Failure, match="unknown"):
        Reader(tokenizer).unread("Very good")
