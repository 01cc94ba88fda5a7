"""Checks that the service tells praise from a complaint: smoke_test.py [URL]"""

from http_calls import when_ready

for text, expected in {"A lovely film.": "POSITIVE", "A dreadful film.": "NEGATIVE"}.items():
    reply = when_ready("/classify", {"text": text})
    assert reply["label"] == expected, reply
print("ok: both texts have the right label")
