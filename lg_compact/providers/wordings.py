"""Lists the words and codes with which providers refuse a request. `errors.py` decides what to do about each.

To support a new provider's overflow error:

1. Add its phrase or code to `TOO_MANY_TOKENS`, `TOO_MANY_BYTES` or `TOO_MANY_MEDIA`.
2. If it gives figures, add their phrases. A limit on tokens goes in `INPUT_LIMIT` or `TOTAL_LIMIT`, and the prompt's
   size in `PROMPT_TOKENS`. A limit on bytes goes in `MAX_BYTES`, and one on attachments or pages in `MAX_MEDIA`.
3. Add the real response to the cases of `tests/models/test_errors.py`.

In a pattern, `<N>` captures a number. A gap between two phrases has a bounded length, so every search is linear.
"""

import re

# The look-behind keeps a search from starting anew at each digit of a long number.
_NUMBER = r"(?<!\d)(\d{1,12}(?:,\d{3}){0,3})"


def _any_of(*wordings: str) -> re.Pattern[str]:
    """Compile a case-insensitive pattern that matches any of these, with `<N>` capturing a number."""
    return re.compile("|".join(wordings).replace("<N>", _NUMBER), re.IGNORECASE)


def number_in(text: str, pattern: re.Pattern[str]) -> int | None:
    """Return the number that the pattern captures in the text, or None if it does not match."""
    match = pattern.search(text)
    if match is None:
        return None
    return int(match[match.lastindex or 0].replace(",", ""))


# Tokens

TOO_MANY_TOKENS = _any_of(
    r"context_(?:length|window)_exceeded|exceed_context_size_error|model_max_prompt_tokens_exceeded|tokens_limit_reached",
    r"maximum (?:context|prompt) length|prompt contains at least <N> input tokens",
    r"input tokens exceed the configured limit",
    r"exceed(?:s|ed)? (?:the |this )?(?:available |max |model(?:'s)? )?context (?:window|limit|size|length)",
    r"(?:prompt|input|conversation) (?:is )?too long|prompt ?超长",
    r"but the configured context size is|too large for the model'?s configured input limit",
    r"max_tokens must be at least 1, got -\d\d",  # the server gave the reply what the prompt left of the window
    r"input token count .{0,20}(?:exceeds the maximum|but model only supports)",
    r"context length of only|context length is only|n_keep.{0,20}>= n_ctx|context size has been exceeded",
    r"longer than the (?:maximum model|model's context) length",
    r"range of input length should be",
    r"reduce the length of the (?:messages|prompt|input)",
    r"`inputs` (?:tokens \+ `max_new_tokens` must be|must have less than)",
    r"'(?:messages|input)': array too long",
)
_PROMPT = r"(?:inputs?|prompt|context|conversation|messages?|sequence)"
_SIZE = r"(?:tokens?|length|window)"
_EXCEEDS = r"(?:exceed|too (?:long|large|big)|(?:greater|larger|longer|more) than|over the|beyond the|overflow)"
GENERIC_TOO_MANY_TOKENS = _any_of(
    rf"\b{_PROMPT}[ _-]{_SIZE}.{{0,60}}?{_EXCEEDS}",
    rf"{_EXCEEDS}.{{0,40}}?\b(?:{_PROMPT}|model)[ _-]{_SIZE}",
    rf"\b(?:{_PROMPT}|request)\b.{{0,40}}?{_EXCEEDS}.{{0,40}}?\btokens?\b",
    r"prompt exceeds max|too many (?:input |prompt )?tokens|total tokens exceed|token limit exceeded|context overflow",
)
"""The general shape of an overflow message, for providers whose own wording is not listed."""
OTHER_LIMIT = _any_of(
    r"quota|billing|credit|budget|balance|daily|weekly|monthly",
    r"timed? ?out|deadline",
    r"max_(?:new_|completion_|output_)?tokens|(?:output|completion) tokens?",
)
"""Words that show a message of that shape to be about the account, the time taken or the reply's length instead."""

INPUT_LIMIT = _any_of(
    r"configured limit of <N>",
    r"number of tokens allowed \(?<N>",
    r"model only supports up to <N>",
    r"range of input length should be \[\d, ?<N>",
    r"max(?:imum)? (?:allowed )?input (?:length|tokens?)(?: of| is|:)? \(?<N>",
    r"prompt token count of [\d,]{1,15} exceeds the limit of <N>",
    r"`inputs` must have less than <N>",
    r"tokens in the prompt cannot exceed <N>",
)
"""A limit on the prompt alone."""
TOTAL_LIMIT = _any_of(
    r"maximum (?:context|prompt|model) length(?: is| of|:)? \(?<N>",
    r"tokens > <N> maximum",
    r"context limit: \d{1,12} \+ \d{1,12} > <N>",
    r"(?:available context size|model's context length|maximum allowed length|context window limit) \(<N>",
    r"context length (?:of|is) only <N>",
    r"context (?:length|window|size|limit) (?:of|is) <N> tokens",
    r"n_ctx['\"]?:? \(?<N>",
    r"with <N> maximum context length",
    r"model token limit: <N>",
    r"while limit is <N>",
    r"`max_new_tokens` must be <= <N>",
    r"max size: <N> tokens",
)
"""A limit that the prompt shares with the reply. Some of these speak of the prompt, but state the whole window."""
PROMPT_TOKENS = _any_of(
    r"messages resulted in <N>",
    r"too long: <N> tokens",
    r"context limit: <N> \+",
    r"input token count (?:\(|is )<N>",
    r"\(<N> in the messages, \d{1,12} in the completion",
    r"(?:request|input|input length) \(<N> tokens\)",
    r"input length \(?<N>\)? exceeds",
    r"<N> tokens from the input messages",
    r"prompt token count of <N>",
    r"n_prompt_tokens['\"]?: <N>",
    r"(?:prompt|request) (?:contains|has) <N> (?:input )?tokens",
    r"given: <N> `inputs` tokens",
)

# Rate limits. An allowance is an account's limit on tokens per minute.

SHARED_WINDOW_IS_FULL = _any_of(r"context size has been exceeded")
"""llama.cpp's error, with status 500, when concurrent requests together overflow the window that they share."""
RATE_LIMIT = _any_of(r"rate[ _]limit|tokens per (?:min|day)|too many tokens, please wait|ThrottlingException")
ALLOWANCE = _any_of(
    r"(?<!output )tokens per min.{0,20}?limit:? <N>",
    r"<N> input tokens per min",
    r"InputTokensPerModelPerMinute(?:(?!quotaId).){0,200}?quotaValue\W{1,9}<N>",
)
INPUT_ALLOWANCE = _any_of(r"input ?tokens ?per ?(?:model ?per ?)?min")
REQUESTED = _any_of(r"requested:? ~?<N>")
STATED_LIMIT = _any_of(INPUT_LIMIT.pattern, TOTAL_LIMIT.pattern, ALLOWANCE.pattern)
"""Any phrase that gives a limit on tokens."""

# Bytes and media

TOO_MANY_BYTES = _any_of(
    r"request_too_large|(?:entity|payload|content|body) (?:is )?too large",
    r"(?:payload|request|body) size.{0,30}?exceed|request exceeds the maximum (?:size|allowed number of bytes)",
    r"too many total text bytes|max bytes to request body|total message size.{0,15}?exceeds limit",
    r"string with maximum length \d{6}",  # a shorter limit is on a name or an id
)
MAX_BYTES = _any_of(
    r"(?:limit|maximum)(?: of| is|:)? \(?<N> bytes",
    r"text bytes: \d{1,12} > <N>",
    r"bytes to request body ?: <N>",
    r"message size \d{1,12} exceeds limit <N>",
)

_ATTACHMENT = r"(?:image|document|(?:PDF |document )?page|file)(?:s|\(s\))?"
TOO_MANY_MEDIA = _any_of(
    rf"too many {_ATTACHMENT}\b|too much media|many-image requests",
    rf"(?:more than|at most|maximum of|up to) <N> {_ATTACHMENT}(?!\w)",
    rf"max(?:imum)? (?:allowed )?number of {_ATTACHMENT}\b|number of {_ATTACHMENT} .{{0,40}}?exceed",
    rf"<N> {_ATTACHMENT},? exceed|image count \d{{1,12}} exceeds|max data-uri per request",
    r"exceeds the supported page limit|total (?:image|file) size",
)
MAX_MEDIA = _any_of(
    rf"(?:more than|at most|maximum of|up to) <N> {_ATTACHMENT}(?!\w)",
    rf"number of {_ATTACHMENT} \(<N>\) allowed",
    r"(?:maximum allowed(?::| of| is)|max is|page limit of) <N>(?![\d.]{0,9} ?[KMG]i?B)",
    r"(?:images|\+ \d{1,12}) > <N>",
    r"(?:images, exceeding the maximum of|image count \d{1,12} exceeds limit|data-uri per request:|; at most) <N>",
)
MANY_IMAGES = _any_of(r"many-image requests")
OVERSIZE_MEDIUM = _any_of(
    r"\b(?:image|document|file|PDF)(?: size| dimensions?)?[ _](?:is )?(?:exceed|too[ _]large)",
    r"maximum (?:image|document|file) size",
)

# Other refusals

REFUSED_CONTENT = _any_of(
    r"content[ _](?:filter|policy|management policy)|ContentPolicyViolation|ResponsibleAIPolicyViolation",
    r"violat.{0,30}?usage polic|(?:input|prompt|content) was flagged|rejected .{0,30}?safety system",
    r"data_?inspection_?failed|inappropriate content|content exists risk|considered high risk",
    r"prohibited_content|guardrail.{0,20}?(?:intervened|blocked)|blocked by .{0,20}?(?:guardrail|safety)",
)
NO_TOOLS = _any_of(
    r"does(?: not|n't) support (?:tools|tool use|tool calling|function calling)",
    r"tools param requires --jinja",
    r"tool choice requires --enable-auto-tool-choice",
    r"no endpoints found that support tool use",
)
NO_CACHING = _any_of(r"cache_control|cachePoint|prompt caching|prompt_cache_(?:breakpoint|options)")
STALE_REASONING = _any_of(r"invalid `?signature`? in `?thinking|block is bound to a different conversation")
