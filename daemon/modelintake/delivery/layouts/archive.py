"""A zip or tar file. Each is a candidate until `archives.with_models` has looked inside."""

from modelintake.core import filenames, names
from modelintake.core.model import Role
from modelintake.delivery import identify
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import Folder, Listing


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    found = []
    for file in folder.files.values():
        if identify.is_archive(file) and not file.taken:
            match = filenames.ARCHIVE.fullmatch(file.name)
            title = match[1] if match else file.name
            found.append(Candidate(names.make(title), file.origin, folder, is_archive=True))
            found[-1].add(file, Role.ASIDE)
    return found
