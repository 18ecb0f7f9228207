"""Which of a table's columns plays which role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from beliefjax.errors import InputError
from beliefjax.model.names import listing


def plain(header: str) -> str:
    """A header without what people vary: case, and the marks between words."""
    return re.sub(r"[\s_.\-\"']+", "", header).casefold()


@dataclass(frozen=True)
class Roles:
    """The roles that a kind of table has, those that are needed now, and users' own headers."""

    known: Sequence[str]
    wanted: Sequence[str]
    renamed: Mapping[str, str] = field(default_factory=dict)
    """From a role to its header; to nothing, where the table is to be read without it."""

    def __post_init__(self) -> None:
        for role in self.renamed:
            if role not in self.known:
                raise InputError(f'columns: "{role}" is not one of {", ".join(self.known)}')

    @property
    def sought(self) -> dict[str, str]:
        """The header to look for, for each role. A header that was given a role loses its own."""
        taken = {plain(header) for header in self.renamed.values()}
        headers = {role: role for role in self.known if plain(role) not in taken}
        return {role: header for role, header in {**headers, **self.renamed}.items() if header}

    def find(self, headers: Sequence[str]) -> dict[str, int]:
        """The position of each wanted role that is there."""
        found = {}
        for role, sought in self.sought.items():
            places = [i for i, header in enumerate(headers) if plain(header) == plain(sought)]
            if role in self.renamed:
                places = [i for i in places if headers[i] == sought] or places
                if not places:
                    raise InputError(f'no column is named "{sought}"; there are {listing(headers)}')
            if len(places) > 1 and role in self.wanted:
                raise InputError(f'{len(places)} columns are named "{sought}"')
            if places and role in self.wanted:
                found[role] = places[0]
        return found
