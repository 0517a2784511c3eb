"""One file for each way that models lie in a delivery."""

from collections.abc import Iterable
from typing import Protocol

from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import Folder, Listing


class Layout(Protocol):
    def __call__(self, folder: Folder, listing: Listing) -> Iterable[Candidate]:
        """The models that lie this way in one folder. Every folder is offered, from the top down.

        A layout marks the files that it takes. It may also rearrange the folder, in memory, into a plainer
        one for the layouts after it.
        """
