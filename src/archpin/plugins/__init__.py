"""The interfaces that vendors and frameworks fill in, and the rules that combine them."""
