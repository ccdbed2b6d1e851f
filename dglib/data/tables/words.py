"""A text column as a bag of words."""

from typing import Any

import numpy as np

MOST_VALUES = 250_000_000  # of a column's inputs over the sources' rows, which are held in memory
PATTERN = r"\w+"


def fit(texts: list[str], most: int) -> dict[str, Any]:
    """The commonest words, and their weights, which are larger for the rarer."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    most = max(1, min(most, MOST_VALUES // max(1, len(texts))))
    bag = TfidfVectorizer(token_pattern=PATTERN, binary=True, max_features=most)
    if not any(map(bag.build_analyzer(), texts)):
        return {"words": [], "weights": []}
    words = bag.fit(texts).get_feature_names_out()
    return {"words": words.tolist(), "weights": bag.idf_.round(4).tolist()}


def transform(levels: list[str], codes: np.ndarray, fitted: dict[str, Any]) -> np.ndarray:
    """`codes` has each row's place in `levels`, or NaN."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import normalize

    if not fitted["words"]:
        return np.empty((len(codes), 0), np.float32)
    bag = CountVectorizer(token_pattern=PATTERN, binary=True, vocabulary=fitted["words"])
    weighted = normalize(bag.transform([*levels, ""]).multiply(fitted["weights"]).tocsr())
    return weighted[np.nan_to_num(codes, nan=len(levels)).astype(int)].astype(np.float32).toarray()
