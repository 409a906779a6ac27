"""What is solved: the variables, the user's functions, their constraints by name, and an evaluation's parts."""
