"""Finding what is wrong in a labelled set, and sorting an unlabelled one by person."""
