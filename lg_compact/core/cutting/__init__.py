"""Shorten a message that is too large, without a model.

`edits` applies a ledger's edit to a message, and `shortening` passes each text to `workspace`, `json_values` or
`texts`. `texts` follows two rules:

1. Drop the wrapping first: markup, scripts, styles and base64. See `wrapping`.
2. Keep every record's head before any record's body, failures first. A head is the line that names a record, such as a
   commit's subject or a function's signature. `records`, `logs`, `tables` and `source` rank the lines of their formats,
   and `lines` fits any ranking to any size.

To support a new kind of record, write a function in `records` that returns a `Ranking` of its heads, or None for any
other text, and call it from `texts._rank_lines`. There the first ranking wins, in this order: commits, tables,
accessibility trees, logs, search results, JSON Lines, source code. A format with a marker of its own goes beside
`rank_commits`, before logs. One that a log or a test report may quote goes beside `rank_source`, after logs.

A text with fewer than eight line breaks never reaches `_rank_lines`. A format that may come on one line needs a pair of
functions in `texts._rank_text` instead, as XML has: `split_xml` divides the text into pieces that join up to it again,
and `rank_xml` ranks those.

The new format's test goes in tests/core/test_record_cuts.py.
"""
