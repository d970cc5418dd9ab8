"""The model card that goes into a bundle."""

from ufaformer.bundle import Bundle, Manifest
from ufaformer_trainer.batch import HEADS

_LIMITS = """\
Scores rank posts for human review. They prove nothing about a post or its author. The figures above hold for the
validation data only: a detector often falls to chance on manipulations made by other tools, and blur or heavy
compression hides the traces that it relies on. Measure it with `ufaformer evaluate`, and set its threshold with
`ufaformer calibrate`, on your own traffic."""


def write_card(manifest: Manifest, origin: str, data: list[str], terms: str | None, parent: Bundle | None) -> str:
    untrained = [head for head in HEADS if head not in manifest.heads]
    figures = [f"| {name} | {figure:.4f} |" for name, figure in manifest.metrics.items() if figure is not None]
    sections = [
        f"# {manifest.name}",
        f"UFAFormer weights. {origin}",
        f"- Trained heads: {', '.join(['binary', *manifest.heads])}\n"
        f"- Untrained heads, null in reports: {', '.join(untrained) or 'none'}\n"
        f"- Caption languages: {', '.join(manifest.languages) or 'none, so captions are not read'}\n"
        f"- Threshold: {manifest.calibration.threshold:g}. {manifest.calibration.note}",
        "## Data",
        "\n".join(f"- {line}" for line in data),
        "## Terms",
        terms or "None were given. The terms of the training data and of the pretrained backbones apply.",
        "## Figures on the validation data",
        "\n".join(["| Metric | Value |", "|---|--:|", *figures]) if figures else "There was no validation data.",
        "## Limits",
        _LIMITS,
    ]
    if parent:
        sections += ["## The parent's card", "\n".join(f"> {line}".rstrip() for line in parent.card.splitlines())]
    return "\n\n".join(section.strip() for section in sections) + "\n"
