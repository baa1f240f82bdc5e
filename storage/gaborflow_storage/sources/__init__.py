"""Reading data sets: folders, lists and archives, and the catalog of their images."""
