"""Telling secrets from the rest of a URL and its options, and keeping them in this process."""

import hmac
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

# Elsewhere than on the web, a name before an @ may be that of a container, or on GitHub "org:repo".
_LOGIN = re.compile(r"(https?://)[^/]*@|(?<!github)(://)[^/]*:[^/]*@")
_QUERY = re.compile(r"(https?://[^?]*)\?.*")
_WEB_URL = re.compile(r"(https?://)([^/?]*@)?([^/?]*)[^?]*(\?.*)?")
_WORD = re.compile(r"[^\s'\"]+")
_SHORTEST_SECRET = 4
_SECRET_OPTION = re.compile(
    r"key|secret|token|pass|auth|cred|header|cookie|params|connection", re.I
)
# Clients have too many names for secrets to list, so text is secret unless its option is here.
_PUBLIC_OPTION = re.compile(
    r"(.+_)?(endpoint|host|region|protocol|project|profile)(_url|_name|_override)?|(base_)?url"
    r"|account_name|user(name)?|addressing_style|signature_version|verify|encoding|tls|revision"
    r"|org|repo|sha|cache_storage"
)

_TICKET_KEY = os.urandom(32)  # so that a ticket does not let anyone check a guessed password


class Access(NamedTuple):
    """A URL, and the options with which fsspec reaches it."""

    url: str
    options: dict[str, object]

    def public(self) -> "Access":
        return Access(without_secrets(self.url), _public_options(self.options))

    def scrubbed(self, text: str) -> str:
        """Return `text` without these secrets, and without those of any URL in it."""
        text = text.replace(self.url, without_secrets(self.url))
        if (url := _WEB_URL.search(self.url)) and url[4]:  # as a path may have spaces
            text = text.replace(url[4], "")
        for secret in _secrets(self.options):
            text = text.replace(secret, "...")
        return _WORD.sub(lambda word: without_secrets(word[0]), text)

    def signed(self, path: str) -> str:
        """Give a path on this URL's web server the URL's login and query, where it lacks them."""
        url, wanted = _WEB_URL.search(self.url), _WEB_URL.fullmatch(path)
        if not url or not wanted or url.group(1, 3) != wanted.group(1, 3):
            return path
        scheme, login, _, query = (wanted[i] or url[i] or "" for i in range(1, 5))
        return scheme + login + without_secrets(path).removeprefix(scheme) + query


# For each place, the ways in which this process has reached it, by ticket and the latest last.
_remembered: dict[str, dict[str, Access]] = {}


def remember(access: Access) -> str | None:
    """Keep the secrets of `access`, if it has any, and return the ticket that stands for them."""
    if (public := access.public()) == access:
        return None
    ticket = hmac.digest(_TICKET_KEY, repr(access).encode(), "sha256").hex()[:32]
    known = _remembered.setdefault(_place(public), {})
    known.pop(ticket, None)
    known[ticket] = access
    return ticket


def recall(public: Access, ticket: str) -> Access | None:
    """Return the access of this ticket, or else the latest one with the same public part."""
    known = _remembered.get(_place(public), {}).copy()
    # A query or a login may choose the file, so a URL with one never stands in for another.
    alike = (access for access in reversed(known.values()) if access.url == public.url)
    return known.get(ticket) or next(alike, None)


def _place(public: Access) -> str:
    return repr((public.url, plain_options(public.options)))


def without_secrets(url: str) -> str:
    """Return `url` without any login, and without the query that holds a link's signature."""
    return _QUERY.sub(r"\1", _LOGIN.sub(r"\1\2", url))


def plain_options(options: Mapping[str, object]) -> list[tuple[str, object]]:
    """List the options that are text or numbers, and so the same in every process."""
    return [
        (name, plain_options(value) if isinstance(value, Mapping) else value)
        for name, value in sorted(options.items())
        if isinstance(value, Mapping | str | int)
    ]


def _public_options(options: Mapping[str, object]) -> dict[str, object]:
    public: dict[str, object] = {}
    for name, value in options.items():
        if value is None or isinstance(value, bool):
            public[name] = value
        elif isinstance(value, str) and _PUBLIC_OPTION.fullmatch(name):
            public[name] = without_secrets(value)
        elif isinstance(value, Mapping | int | float) and not _SECRET_OPTION.search(name):
            public[name] = _public_options(value) if isinstance(value, Mapping) else value
    return public


def _secrets(value: object, is_secret: bool = False) -> Iterator[str]:
    """Yield the text under each option whose name tells of a secret."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets(inner, is_secret or bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(inner, is_secret)
    elif is_secret and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
        yield value
