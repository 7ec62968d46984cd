"""The recorded surface, and how today's differs from it."""

REQUIRED = "required"
_HEADING = (
    "# What a release promises: SUBJECT = TRAITS. docs/development.md says how to add to it.\n"
)


def dumps(surface, earlier=""):
    """Every `earlier` line stays, so a subject that has grown has a line for each form."""
    lines = {
        f"{subject} = {', '.join(sorted(traits))}" if traits else subject
        for subject, traits in surface.items()
    }
    ordered = sorted(lines.union(_lines(earlier)), key=lambda line: line.partition(" = "))
    return _HEADING + "".join(f"{line}\n" for line in ordered)


def loads(text):
    surface = {}
    for subject, _, listed in (line.partition(" = ") for line in _lines(text)):
        traits = set(filter(None, listed.split(", ")))
        known = surface.get(subject, traits)
        surface[subject] = (known | traits) - ({REQUIRED} & (known ^ traits))
    return surface


def _lines(text):
    return [line for line in text.splitlines() if line and line[0] != "#"]


def broken(recorded, current):
    """Each way in which what worked with `recorded` fails with `current`."""
    found = []
    for subject, traits in recorded.items():
        if subject not in current:
            if _whole(subject) in current or _whole(subject) not in recorded:
                found.append(f"{subject} is gone")
        elif lost := traits - current[subject] - {REQUIRED}:
            found.append(f"{subject} has lost: {', '.join(sorted(lost))}")
    for subject, traits in current.items():
        is_news = REQUIRED in traits and REQUIRED not in recorded.get(subject, ())
        if is_news and _whole(subject) in recorded:
            found.append(f"{subject} is now required")
    return sorted(found)


def unrecorded(recorded, current):
    return sorted(subject for subject in current if current[subject] != recorded.get(subject))


def _whole(subject):
    return subject.rpartition(" ")[0]
