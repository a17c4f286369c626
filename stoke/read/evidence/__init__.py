"""What an input shows of how its code is called, and of what that code relies on."""
