"""Running a model where it can reach nothing, before any runtime sees it. One file per loader."""
