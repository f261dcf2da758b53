"""Each function turns a document of one format version into one of the next, so readers know only the latest."""

from ppl.storage.array_store import Record


def _from_version_1(document: Record) -> Record:
    """Version 2 added refinements, the last states of chains, and the masks and order of their steps."""

    def dataset(stored: Record | None) -> Record | None:
        return stored and {"reordered": [], **stored}

    stages = [{"needed": {}, "refinement": None, **each, "data": dataset(each["data"])} for each in document["stages"]]
    return {"digest": None, "endings": {}, **document, "stages": stages, "data": dataset(document["data"])}


_MIGRATIONS = (_from_version_1,)


def migrated(document: Record) -> Record:
    """A saved fit of any version, as the latest version has it."""
    for migration in _MIGRATIONS[document["version"] - 1 :]:
        document = migration(document)
    return document
