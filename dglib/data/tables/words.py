"""A text column as a bag of words."""

import re
from typing import Any

import numpy as np

MOST_VALUES = 250_000_000  # of a column's inputs over the sources' rows, which are held in memory
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between their words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_RUN = re.compile(f"([{UNSPACED}]+)")
_WORD = re.compile(r"\w+")


def count(text: str) -> int:
    """Of its words. A character of an unspaced script counts as one."""
    return len(_RUN.sub(lambda run: " _ " * len(run[0]), text).split())


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _words_and_pieces(text: str) -> list[str]:
    """A run of an unspaced script gives its pieces of one, two and three characters."""
    runs = _RUN.findall(text)
    pieces = [run[i : i + n] for run in runs for n in (1, 2, 3) for i in range(len(run) - n + 1)]
    return _words(_RUN.sub(" ", text)) + pieces


def fit(texts: list[str], most: int) -> dict[str, Any]:
    """The commonest words, and their weights, which are larger for the rarer."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    if not any(map(_words_and_pieces, texts)):
        return {"words": [], "weights": []}
    most = max(1, min(most, MOST_VALUES // len(texts)))
    bag = TfidfVectorizer(analyzer=_words_and_pieces, binary=True, max_features=most)
    words = bag.fit(texts).get_feature_names_out()
    fitted = {"words": words.tolist(), "weights": bag.idf_.round(4).tolist()}
    return fitted | ({"pieces": True} if any(map(_RUN.match, words)) else {})


def transform(levels: list[str], codes: np.ndarray, fitted: dict[str, Any]) -> np.ndarray:
    """`codes` has each row's place in `levels`, or NaN."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import normalize

    if not fitted["words"]:
        return np.empty((len(codes), 0), np.float32)
    analyzer = _words_and_pieces if fitted.get("pieces") else _words
    bag = CountVectorizer(analyzer=analyzer, binary=True, vocabulary=fitted["words"])
    weighted = normalize(bag.transform([*levels, ""]).multiply(fitted["weights"]).tocsr())
    return weighted[np.nan_to_num(codes, nan=len(levels)).astype(int)].astype(np.float32).toarray()
