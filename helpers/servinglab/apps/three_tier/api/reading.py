"""Whether a model can read a text. It has scores for any input, even one that is noise to it.

The model's own tokenizer is the judge, so a model for Korean reads Korean.
"""

import json
import unicodedata
from collections import defaultdict

from tokenizers import Tokenizer

from .failure import Failure

UNREAD_SHARE = 0.25  # of the words
SYMBOL_WEIGHT = 0.5  # of a word: an emoji mostly repeats what the words beside it say
# Text in a tokenizer's own language has about four bytes a token, in any script.
FEWEST_BYTES_PER_TOKEN = 3
MOST_NAMED = 10


class Reader:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        model = json.loads(tokenizer.to_str())["model"]
        self._unknown = model.get("unk_id", tokenizer.token_to_id(model.get("unk_token") or ""))

    def unread(self, text: str) -> list[str]:
        """The few words that the model will miss. A text with more of them is refused."""
        words = self._words(unicodedata.normalize("NFC", text))
        missed = [word for word, ids in words if self._is_missed(word, ids)]
        named = list(dict.fromkeys(missed))[:MOST_NAMED]
        if not any(letter.isalpha() for word, _ids in words for letter in word):
            reason = "it has no words"
        elif sum(map(_weight, missed)) >= UNREAD_SHARE * len(words):
            reason = "too many of its words or symbols are unknown to the model"
        elif _in_fragments(words):
            reason = "most of its words fall into fragments, as those of another language do"
        else:
            return named
        message = f"The model cannot read the text: {reason}."
        raise Failure(422, "unreadable_text", message, unread=named)

    def _words(self, text: str) -> list[tuple[str, list[int]]]:
        """Each word or emoji with its tokens. Numbers and punctuation belong to no language."""
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        places, offsets, ids = defaultdict(list), tokens.offsets, tokens.ids
        for place, word in enumerate(tokens.word_ids):
            places[word].append(place)
        words = [
            (text[offsets[own[0]][0] : offsets[own[-1]][1]].strip(), [ids[at] for at in own])
            for own in places.values()
        ]
        return [(word, ids) for word, ids in words if any(map(_has_meaning, word))]

    def _is_missed(self, word: str, ids: list[int]) -> bool:
        # Of a foreign script a tokenizer has only the alphabet. A Hangul syllable is 2-3 letters.
        letters = sum(map(str.isalpha, unicodedata.normalize("NFD", word)))
        spelled_out = not word.isascii() and len(ids) >= max(2, letters)
        return spelled_out or self._unknown in ids


def _weight(word: str) -> float:
    return 1 if any(map(str.isalpha, word)) else SYMBOL_WEIGHT


def _has_meaning(character: str) -> bool:
    return character.isalpha() or unicodedata.category(character) == "So"


def _in_fragments(words: list[tuple[str, list[int]]]) -> bool:
    split = sum(len(word.encode()) for word, ids in words if len(ids) > 1)
    size = sum(len(word.encode()) for word, _ids in words)
    tokens = sum(len(ids) for _word, ids in words)
    return 2 * split > size and size < FEWEST_BYTES_PER_TOKEN * tokens
