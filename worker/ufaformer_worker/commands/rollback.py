from ufaformer_worker import rollout


def rollback(folder: str, /) -> None:
    """Return running workers to the previous bundle. Each call goes back one more promotion.

    Args:
        folder: A folder that `promote` manages: a path or an `s3://` URL.
    """
    release, withdrawn = rollout.rollback(folder)
    print(f"{folder} now serves {release}, in place of {withdrawn}.")
