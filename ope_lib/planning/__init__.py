"""Plan the next log: how long it must be, and which logging policy makes it shortest."""
