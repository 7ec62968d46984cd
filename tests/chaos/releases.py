"""What differs between releases of the app. The checks use it too, and it is copied beside app.py.

Each release renames the agents and the tools, has one more migration, and forbids more payments.
"""

import zlib


def name_in(release, name):
    return name if release == 1 else f"{name}_{release}"


def former_names(release, name):
    return [name_in(earlier, name) for earlier in range(1, release)]


def first_name(name):
    return name.partition("_")[0]


def forbids(release, job):
    """Whether to pay for it. Release 1 forbids none, release 2 a third, and none two thirds."""
    if job.startswith("until-"):
        return release > int(job.split("-")[1])
    return zlib.crc32(job.encode()) % 1000 < 666 * (1 - 1 / release)


def migration_to(release):
    """It moves the count to the key that the release uses, and notes that it has run."""

    def migrate(ext):
        ext[name_in(release, "taken")] = ext.pop(name_in(release - 1, "taken"), 0)
        return {**ext, "migrated": [*ext.get("migrated", ()), release]}

    return migrate
