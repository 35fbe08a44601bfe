"""What each of torch's functions and ops is recorded as."""
