"""Reading the file of `becalm start --from` into rows, each with the id of its run."""
