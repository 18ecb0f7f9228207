"""One function for each kind of plot. Importing any of them imports Matplotlib."""
