"""Find a string as `grep -iF` would: with its punctuation, inside words, and in any case."""

import json


def lowered(text: str) -> str:
    """Return the text in lower case, with every character still at its offset."""
    # İ alone grows when it is lowered, and Σ alone has two lower forms.
    return text.replace("İ", "i").lower().replace("ς", "σ")


def spellings(string: str) -> list[str]:
    """Return the lower-case forms to search for: the string as it is, and as JSON would escape it."""
    forms = [string, json.dumps(string, ensure_ascii=False)[1:-1], json.dumps(string)[1:-1]]
    return list(dict.fromkeys(lowered(form) for form in forms if form))


def unquoted(query: str) -> str:
    """Remove the quotation marks that ask a search engine for an exact phrase."""
    if len(query) > 2 and query[0] == query[-1] and query[0] in "\"'`":
        return query[1:-1]
    return query
