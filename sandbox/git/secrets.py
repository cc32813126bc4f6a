"""Recognising and redacting keys and tokens."""

import os
import re

KNOWN_KEY = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY|\b(A[KS]IA[0-9A-Z]{16}|gh[pousr]_[A-Za-z0-9]{36}"
    r"|github_pat_\w{40}|glpat-[\w-]{20}|xox[abprs]-[\w-]{20}|AIza[\w-]{35}|npm_[A-Za-z0-9]{36}"
    r"|sk-(ant-|proj-)[\w-]{30}|sk-[A-Za-z0-9]{40}|[sr]k_live_\w{20})"
)
_NAMES = "password|passwd|passphrase|secret|token|api[ _-]?key|access[ _-]?key|bearer"
# Prose may lose a word too many, where a diff must not raise false alarms. A group is what stays.
_IN_PROSE = (
    r"(?s)()-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z)",
    rf"()(?:{KNOWN_KEY})[\w-]*",
    r"()\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-ant-|sk-proj-|[sr]k_live_)[\w-]{4,}",
    r"()(?<![\w.-])eyJ[\w-]{10,}\.[\w.-]{10,}",
    r"(://[^\s/:@]{0,100}:)[^\s/@]{1,500}(?=@)",
    rf"(?i)((?:{_NAMES})(?:_key)?[\"']?(?: is |: ?| ?= ?| )[\"'`]?)"
    r"(?=[^\s\d]{0,200}\d)[^\s\"'`]{8,}",
)
_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|KEY)$")
_LONG_WORD = re.compile(r"\b(?!I[0-9a-f]{40}\b)[a-zA-Z0-9]{32,}\b")  # but no Change-Id of Gerrit's
_MARK = "[secret]"


def without_secrets(text: str) -> str:
    """Replace likely secrets with a mark, in text that enters a commit or leaves the machine."""
    for name, value in os.environ.items():
        if len(value) >= 12 and _SECRET_VARIABLE.search(name):
            text = text.replace(value, _MARK)
    for pattern in _IN_PROSE:
        text = re.sub(pattern, rf"\1{_MARK}", text)
    return _LONG_WORD.sub(lambda word: _MARK if _is_random(word[0]) else word[0], text)


def _is_random(word: str) -> bool:
    runs = re.findall(r"[A-Z][a-z]{2,}|[A-Z]+|[a-z]+|[0-9]+", word)
    has_all = not (word.islower() or word.isupper() or word.isalpha() or word.isdigit())
    return has_all and len(runs) * 3 > len(word)
