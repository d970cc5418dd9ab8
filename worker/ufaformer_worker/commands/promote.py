from ufaformer_worker import rollout


def promote(model: str, /, *, to: str) -> None:
    """Change the bundle that running workers serve. It is loaded and run here first, and its copy is checked.

    Args:
        model: A bundle folder, another managed folder, or `starter`.
        to: The managed folder that workers have as `--model`: a path or an `s3://` URL. It is made if need be.
    """
    from ufaformer.detector import Detector

    detector = Detector.load(model, device="cpu", precision="fp32")
    detector.warm_up()
    release, before = rollout.promote(detector.bundle, to)
    if release == before:
        print(f"{to} already serves {release}.")
    else:
        print(f"{to} now serves {release}" + (f", in place of {before}." if before else "."))
