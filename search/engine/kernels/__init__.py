"""Each form's effect as machine code that runs it on a row of test cases at once."""
