"""Looking at what is on disk."""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def holding(folder, *texts):
    """The files that have one of these texts in their name or their bytes."""
    return [
        path
        for path, data in contents(folder).items()
        if any(text.encode() in data or text in path.name for text in texts)
    ]
