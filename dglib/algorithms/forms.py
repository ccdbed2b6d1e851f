"""A baseline has two forms where DomainBed's version differs from the method's own paper.

The published baseline figures are DomainBed's, so its form is the default.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from dglib.errors import DglibError
from dglib.hparams import Hparams, Search, hparam


class TwoForms(Hparams):
    """The keys are declared as DomainBed's form has them."""

    form: Literal["domainbed", "original"] = hparam("domainbed", before="original")

    _domainbed_only: ClassVar[tuple[str, ...]] = ()
    _original_defaults: ClassVar[dict[str, Any]] = {}
    _original_searches: ClassVar[dict[str, Search | None]] = {}

    @classmethod
    def parse(cls, values: Mapping[str, Any], paper: bool = False) -> Self:
        parsed = super().parse(values, paper)
        if parsed.form == "domainbed":
            return parsed
        for key in cls._domainbed_only:
            if getattr(parsed, key) != cls.fields()[key].default:
                raise DglibError(f"{key} needs form=domainbed.")
        return super().parse(cls._original_defaults | dict(values), paper)

    def _searches(self) -> dict[str, Search]:
        if self.form == "domainbed":
            return super()._searches()
        searches = super()._searches() | self._original_searches
        return {
            k: search for k, search in searches.items() if search and k not in self._domainbed_only
        }
