"""The forms, constants and addresses that moves draw from."""
