"""What follows from the objects and the registers: supports, pairs, and the status of each entry."""
