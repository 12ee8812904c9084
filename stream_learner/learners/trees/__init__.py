"""The one Hoeffding tree behind `tree`, `forest` and `gbt`. docs/trees.md describes the whole."""
